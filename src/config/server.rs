//! The small sections about serving: `[timeouts]`, `[response]`, `[admin]` and `[log]`.

use std::net::SocketAddr;
use std::time::Duration;

use http::Uri;
use serde::Deserialize;

use super::Error;
use super::source::Place;
use super::value::{List, Parse, Text, word};
use crate::proxy::{Origin, ResponseStyle, Timeouts};
use crate::telemetry::log;

impl Parse for Origin {
    const EXPECTED: &'static str = "a URL such as \"http://127.0.0.1:3000\"";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.parse()?)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct TimeoutsSection {
    connect: Option<Text<Duration>>,
    response: Option<Text<Duration>>,
    idle: Option<Text<Duration>>,
    header: Option<Text<Duration>>,
    stall: Option<Text<Duration>>,
    stream: Option<Text<Duration>>,
}

impl TimeoutsSection {
    pub fn build(self) -> Timeouts {
        let or = |given: Option<Text<Duration>>, seconds| {
            given.map_or(Duration::from_secs(seconds), |Text(span)| span)
        };
        Timeouts {
            connect: or(self.connect, 5),
            response: or(self.response, 60),
            idle: or(self.idle, 75),
            header: or(self.header, 15),
            stall: or(self.stall, 60),
            stream: or(self.stream, 3600),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ResponseSection {
    documentation: Option<Text<Link>>,
    headers: Option<List<Text<HeaderSet>>>,
}

impl ResponseSection {
    pub fn build(self) -> ResponseStyle {
        let sets: Vec<_> =
            self.headers.map_or(vec![HeaderSet::XRateLimit], |sets| sets.values().collect());
        ResponseStyle {
            documentation: self.documentation.map(|Text(Link(url))| url),
            x_ratelimit: sets.contains(&HeaderSet::XRateLimit),
        }
    }
}

struct Link(String);

impl Parse for Link {
    const EXPECTED: &'static str = "a URL such as \"https://docs.example.com/limits\"";

    fn parse(text: &str) -> Result<Self, String> {
        let valid = text.parse::<Uri>().is_ok_and(|uri| uri.path().starts_with('/'));
        valid.then(|| Self(text.into())).ok_or_else(Self::unexpected)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HeaderSet {
    XRateLimit,
}

impl Parse for HeaderSet {
    const EXPECTED: &'static str = "\"x-ratelimit\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(text, "set of headers", &[("x-ratelimit", Self::XRateLimit)])
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AdminSection {
    listen: Option<Text<SocketAddr>>,
}

impl AdminSection {
    pub fn build(self, at: &Place<'_>, proxy: &[SocketAddr]) -> Result<Option<SocketAddr>, Error> {
        match self.listen {
            Some(Text(address)) if address.port() != 0 && proxy.contains(&address) => Err(at
                .key("listen")
                .error("the admin port is the same as the proxy's")
                .help("give it a port of its own, which clients cannot reach")),
            listen => Ok(listen.map(|Text(address)| address)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LogSection {
    format: Option<Text<log::Format>>,
}

impl LogSection {
    pub fn format(&self) -> log::Format {
        self.format.map(|Text(format)| format).unwrap_or_default()
    }
}

impl Parse for log::Format {
    const EXPECTED: &'static str = "\"text\" or \"json\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(text, "log format", &[("text", Self::Text), ("json", Self::Json)])
    }
}
