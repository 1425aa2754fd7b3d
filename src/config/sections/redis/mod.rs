//! `[redis]`.

mod addresses;

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use self::addresses::Addresses;
use super::tls;
use crate::algorithm::OnFailure;
use crate::config::Error;
use crate::config::place::Place;
use crate::config::value::{List, Parse, Text, Within, parsed, word};
use crate::store::redis::{Login, Server, Settings};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RedisSection {
    /// One server. Or give `cluster`, or `sentinels` and `master`.
    url: Option<Text<Server>>,
    /// Some nodes of a Redis Cluster.
    cluster: Option<List<Text<Server>>>,
    /// Sentinels that know where `master` is.
    sentinels: Option<List<Text<Server>>>,
    /// The name by which the sentinels know the primary.
    master: Option<String>,
    /// The ACL user.
    username: Option<String>,
    /// Best taken from the environment, as in "${REDIS_PASSWORD}".
    password: Option<String>,
    /// PEM authorities that vouch for rediss:// servers. Default: the system's.
    ca_file: Option<PathBuf>,
    /// The start of every key. Default: tidegate.
    prefix: Option<String>,
    /// The longest that a request waits for Redis. Default: 200ms.
    timeout: Option<Text<Duration>>,
    /// Default: local.
    on_failure: Option<Text<OnFailure>>,
    /// The fewest instances to assume until Redis has been reached. Default: 1.
    expected_instances: Option<Within<1, { Settings::MAX_INSTANCES as u64 }>>,
}

impl RedisSection {
    pub fn at(server: Server) -> Self {
        Self { url: Some(Text(server)), ..Self::default() }
    }

    pub fn on_failure(&self) -> OnFailure {
        self.on_failure.map(|Text(mode)| mode).unwrap_or_default()
    }

    pub fn build(self, at: &Place<'_>) -> Result<Settings, Error> {
        let addresses = Addresses {
            url: self.url.map(|Text(server)| server),
            cluster: parsed(at, "cluster", self.cluster)?,
            sentinels: parsed(at, "sentinels", self.sentinels)?,
            master: self.master,
        };
        let tls = addresses.use_tls();
        let (servers, in_url) = addresses.build(at)?;

        let login = Login {
            username: given_once(at, "username", self.username, in_url.username)?,
            password: given_once(at, "password", self.password, in_url.password)?,
            db: in_url.db,
        };
        if login.username.is_some() && login.password.is_none() {
            return Err(at.key("username").error("a Redis user needs a `password`"));
        }

        let at_ca = at.key("ca_file");
        if tls {
            tls::roots(&at_ca, self.ca_file.as_deref())?;
        } else if self.ca_file.is_some() {
            return Err(at_ca.error("`ca_file` means nothing without a rediss:// URL"));
        }

        let prefix = self.prefix.unwrap_or_else(|| "tidegate".into());
        if prefix.is_empty() || prefix.contains(['{', '}']) {
            return Err(at
                .key("prefix")
                .error("the prefix cannot be empty or contain braces")
                .help("braces would put every key in one Cluster slot"));
        }

        Ok(Settings {
            servers,
            login,
            ca: self.ca_file.map(|path| at_ca.read(&path)).transpose()?,
            prefix,
            timeout: self.timeout.map_or(Duration::from_millis(200), |Text(span)| span),
            expected_instances: self.expected_instances.map_or(1, |Within(count)| count as u32),
        })
    }
}

fn given_once(
    at: &Place<'_>,
    field: &str,
    own: Option<String>,
    in_url: Option<String>,
) -> Result<Option<String>, Error> {
    if own.is_some() && in_url.is_some() {
        let error = at.key(field).error(format!("the URL has a {field} too"));
        return Err(error.help("keep one of the two"));
    }
    Ok(own.or(in_url))
}

impl Parse for OnFailure {
    const EXPECTED: &'static str = "\"local\", \"open\" or \"closed\"";

    fn parse(text: &str) -> Result<Self, String> {
        let modes = [("local", Self::Local), ("open", Self::Open), ("closed", Self::Closed)];
        word(text, "failure mode", &modes)
    }
}
