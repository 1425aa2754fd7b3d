//! Where counts live: `[redis]` and `[memory]`.

use std::time::Duration;

use redis::{ConnectionInfo, IntoConnectionInfo};
use serde::Deserialize;

use super::Error;
use super::source::Place;
use super::value::{Parse, Text, Within, word};
use crate::algorithm::OnFailure;
use crate::store::redis::Settings;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RedisSection {
    url: Option<Text<ConnectionInfo>>,
    username: Option<String>,
    password: Option<String>,
    prefix: Option<String>,
    timeout: Option<Text<Duration>>,
    on_failure: Option<Text<OnFailure>>,
}

impl RedisSection {
    pub fn at(server: ConnectionInfo) -> Self {
        Self { url: Some(Text(server)), ..Self::default() }
    }

    pub fn on_failure(&self) -> OnFailure {
        self.on_failure.map(|Text(mode)| mode).unwrap_or_default()
    }

    pub fn build(self, at: &Place<'_>) -> Result<Settings, Error> {
        let Some(Text(server)) = self.url else {
            return Err(at
                .error("[redis] has no `url`")
                .help("add `url = \"redis://127.0.0.1:6379\"`"));
        };
        let mut login = server.redis_settings().clone();
        let twice = |field| {
            at.key(field).error(format!("`url` has a {field} too")).help("keep one of the two")
        };
        if let Some(username) = self.username {
            if login.username().is_some() {
                return Err(twice("username"));
            }
            login = login.set_username(username);
        }
        if let Some(password) = self.password {
            if login.password().is_some() {
                return Err(twice("password"));
            }
            login = login.set_password(password);
        }
        if login.username().is_some() && login.password().is_none() {
            return Err(at.key("username").error("a Redis user needs a `password`"));
        }

        let prefix = self.prefix.unwrap_or_else(|| "tidegate".into());
        if prefix.is_empty() || prefix.contains(['{', '}']) {
            return Err(at
                .key("prefix")
                .error("the prefix cannot be empty or contain braces")
                .help("braces would put every key in one Cluster slot"));
        }
        Ok(Settings {
            server: server.set_redis_settings(login.set_skip_set_lib_name()),
            prefix,
            timeout: self.timeout.map_or(Duration::from_millis(200), |Text(span)| span),
        })
    }
}

impl Parse for ConnectionInfo {
    const EXPECTED: &'static str = "a URL such as \"redis://127.0.0.1:6379\"";

    fn parse(text: &str) -> Result<Self, String> {
        text.into_connection_info().map_err(|_| Self::unexpected())
    }
}

impl Parse for OnFailure {
    const EXPECTED: &'static str = "\"local\", \"open\" or \"closed\"";

    fn parse(text: &str) -> Result<Self, String> {
        let modes = [("local", Self::Local), ("open", Self::Open), ("closed", Self::Closed)];
        word(text, "failure mode", &modes)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct MemorySection {
    max_keys: Option<Within<1, 1_000_000_000>>,
}

impl MemorySection {
    pub fn max_keys(&self) -> usize {
        self.max_keys.map_or(1_000_000, |Within(keys)| keys as usize)
    }
}
