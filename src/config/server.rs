//! The small sections about serving: `[timeouts]`, `[bounds]`, `[response]`, `[admin]` and `[log]`.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use http::Uri;
use rustix::process::{Resource, getrlimit};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::source::{Place, Source};
use super::value::{List, Parse, Secret, Text, Within, span, word};
use super::{Error, Files};
use crate::policy::Origins;
use crate::proxy::{Bounds, ResponseStyle, Timeouts};
use crate::telemetry::{Destination, Privacy, log};

/// Something must listen, and no two things on one address.
pub fn check_ports(
    root: &Place<'_>,
    plain: &[SocketAddr],
    tls: &[SocketAddr],
    admin: Option<SocketAddr>,
) -> Result<(), Error> {
    if plain.is_empty() && tls.is_empty() {
        return Err(root.key("listen").error("there is no address to listen on"));
    }
    let mut taken = Vec::new();
    for (at, addresses) in
        [(*root, plain), (root.key("tls"), tls), (root.key("admin"), admin.as_slice())]
    {
        for (index, address) in addresses.iter().enumerate().filter(|(_, it)| it.port() != 0) {
            if taken.contains(&address) {
                let error = at.key("listen").item(index).error("this address is listened on twice");
                return Err(error.help("give each listener a port of its own"));
            }
            taken.push(address);
        }
    }
    Ok(())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct TimeoutsSection {
    /// To connect to an upstream. Default: 5s.
    connect: Option<Text<Duration>>,
    /// From the end of the request to the response head. Default: 60s.
    response: Option<Text<Duration>>,
    /// For a connection with no request. Default: 75s.
    idle: Option<Text<Duration>>,
    /// For a client to send a request head. Default: 15s.
    header: Option<Text<Duration>>,
    /// For a body that stands still, or a client that does not read. Default: 60s.
    stall: Option<Text<Duration>>,
    /// For silence in a tunnel, or in a response of unknown length. Default: 1h.
    stream: Option<Text<Duration>>,
    /// For requests to finish after SIGTERM. Default: 25s.
    drain: Option<Text<Duration>>,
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
            drain: or(self.drain, 25),
        }
    }
}

type Count = Within<1, 100_000_000>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct BoundsSection {
    /// From all clients. Default: 3/4 of the limit on open files, up to 100,000.
    connections: Option<Count>,
    /// From one untrusted address. Default: 4096.
    connections_per_address: Option<Count>,
    /// To one upstream address. Default: 16,384.
    upstream_connections: Option<Count>,
    /// On one HTTP/2 connection. Default: 128.
    streams: Option<Within<1, 10_000>>,
}

impl BoundsSection {
    pub fn build(self) -> Bounds {
        let or =
            |given: Option<Count>, default| given.map_or(default, |Within(count)| count) as usize;
        // A quarter of the descriptors is left for upstreams, Redis and the admin port.
        let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        Bounds {
            connections: or(self.connections, (descriptors / 4 * 3).min(100_000)),
            connections_per_address: or(self.connections_per_address, 4096),
            upstream_connections: or(self.upstream_connections, 16_384),
            streams: self.streams.map_or(128, |Within(streams)| streams as u32),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ResponseSection {
    /// A URL to put in refusals.
    documentation: Option<Text<Link>>,
    /// Which rate limit headers to send. Default: x-ratelimit.
    headers: Option<List<Text<HeaderSet>>>,
    /// Up to this much is added to Retry-After. Default: 0s.
    retry_jitter: Option<Text<Jitter>>,
}

impl ResponseSection {
    pub fn build(self, origins: Origins) -> ResponseStyle {
        let sets: Vec<_> =
            self.headers.map_or(vec![HeaderSet::XRateLimit], |sets| sets.values().collect());
        ResponseStyle {
            documentation: self.documentation.map(|Text(Link(url))| url),
            x_ratelimit: sets.contains(&HeaderSet::XRateLimit),
            ietf_10: sets.contains(&HeaderSet::Ietf10),
            retry_jitter: self.retry_jitter.map_or(Duration::ZERO, |Text(Jitter(span))| span),
            origins,
        }
    }
}

/// Unlike other durations, it can be zero.
struct Jitter(Duration);

impl Parse for Jitter {
    const EXPECTED: &'static str = Duration::EXPECTED;

    fn parse(text: &str) -> Result<Self, String> {
        span(text).map(Self)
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
    Ietf10,
}

impl Parse for HeaderSet {
    const EXPECTED: &'static str = "\"x-ratelimit\" or \"ietf-10\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(
            text,
            "set of headers",
            &[("x-ratelimit", Self::XRateLimit), ("ietf-10", Self::Ietf10)],
        )
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AdminSection {
    /// Serves metrics and health. Default: 127.0.0.1:8081.
    listen: Option<Text<SocketAddr>>,
    /// Turns on the admin API and the dashboard.
    token: Option<Text<Secret>>,
}

impl AdminSection {
    pub fn token(&self) -> Option<[u8; 32]> {
        self.token.as_ref().map(|Text(Secret(token))| Sha256::digest(token).into())
    }

    pub fn listen(&self) -> Option<SocketAddr> {
        self.listen.map(|Text(address)| address)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct LogSection {
    /// Default: text.
    format: Option<Text<log::Format>>,
    /// "off", "stdout" or a file. Default: off.
    access: Option<String>,
    /// Makes digests of callers agree across instances and restarts. Default: random.
    digest_key: Option<Text<Secret>>,
    /// Logs client addresses instead of their digests.
    raw_addresses: bool,
}

impl LogSection {
    pub fn format(&self) -> log::Format {
        self.format.map(|Text(format)| format).unwrap_or_default()
    }

    pub fn access(&self, at: &Place<'_>) -> Result<Option<Destination>, Error> {
        let given = self.access.as_deref().unwrap_or("off");
        match &*given.to_lowercase() {
            "off" => Ok(None),
            "stdout" => Ok(Some(Destination::Stdout)),
            "" | "on" | "true" | "stderr" => {
                Err(at.key("access").error("expected \"off\", \"stdout\" or the path of a file"))
            }
            _ => Ok(Some(Destination::File(at.source.resolve(given.as_ref())))),
        }
    }

    pub fn privacy(self) -> Privacy {
        Privacy {
            digest_key: self.digest_key.map(|Text(Secret(key))| key),
            raw_addresses: self.raw_addresses,
        }
    }
}

impl Parse for log::Format {
    const EXPECTED: &'static str = "\"text\" or \"json\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(text, "log format", &[("text", Self::Text), ("json", Self::Json)])
    }
}

/// Where the admin API of the config at `path` is, and its token. Nothing else in the file is
/// looked at, so an operator needs none of its other secrets.
pub fn admin_access(path: &Path) -> Result<(Option<SocketAddr>, Option<String>), Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Only {
        admin: AdminSection,
    }

    let Only { admin } = Source::read(path, &Files::default())?.deserialize_only("admin")?;
    Ok((admin.listen(), admin.token.map(|Text(Secret(token))| token)))
}
