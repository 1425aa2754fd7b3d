//! Where counts live: `[redis]` and `[memory]`.

use std::path::PathBuf;
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo};
use schemars::JsonSchema;
use serde::Deserialize;

use super::matcher::parsed;
use super::source::Place;
use super::value::{List, Parse, Text, Within, word};
use super::{Error, tls};
use crate::algorithm::OnFailure;
use crate::store::redis::{Login, Server, Servers, Settings};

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
    /// How many instances to assume until Redis has been reached. Default: 1.
    expected_instances: Option<Within<1, 10_000>>,
}

impl RedisSection {
    pub fn at(server: Server) -> Self {
        Self { url: Some(Text(server)), ..Self::default() }
    }

    pub fn on_failure(&self) -> OnFailure {
        self.on_failure.map(|Text(mode)| mode).unwrap_or_default()
    }

    pub fn build(self, at: &Place<'_>) -> Result<Settings, Error> {
        let (cluster, sentinels) =
            (parsed(at, "cluster", self.cluster)?, parsed(at, "sentinels", self.sentinels)?);
        let url = self.url.map(|Text(server)| server);
        let is_tls = |server: &Server| matches!(server.address, ConnectionAddr::TcpTls { .. });
        let tls = url.iter().chain(&cluster).chain(&sentinels).any(is_tls);
        for (field, servers) in [("cluster", &cluster), ("sentinels", &sentinels)] {
            if let Some(index) = servers.iter().position(|it| it.login.db != 0 || is_tls(it) != tls)
            {
                return Err(at
                    .key(field)
                    .item(index)
                    .error("these take no database number, and use TLS all or none"));
            }
        }

        let (servers, mut login) = match (url, cluster.first(), sentinels.is_empty(), self.master) {
            (Some(server), None, true, None) => (Servers::Single(server.address), server.login),
            (None, Some(first), true, None) => {
                if let Some(index) = cluster.iter().position(|node| node.login != first.login) {
                    return Err(at
                        .key("cluster")
                        .item(index)
                        .error("the nodes' credentials differ")
                        .help("give them once, in `username` and `password`"));
                }
                let login = first.login.clone();
                (Servers::Cluster(cluster.into_iter().map(|node| node.address).collect()), login)
            }
            (None, None, false, Some(master)) => {
                (Servers::Sentinel { sentinels, master }, Login::default())
            }
            (None, None, true, None) => {
                return Err(at
                    .error("[redis] has no `url`")
                    .help("add `url = \"redis://127.0.0.1:6379\"`"));
            }
            (None, None, false, None) => {
                return Err(at
                    .key("sentinels")
                    .error("`sentinels` needs `master`")
                    .help("add the name by which they know the primary"));
            }
            (_, _, true, Some(_)) => {
                return Err(at.key("master").error("`master` means nothing without `sentinels`"));
            }
            _ => {
                return Err(at
                    .key(if sentinels.is_empty() { "cluster" } else { "sentinels" })
                    .error("[redis] takes only one of `url`, `cluster` and `sentinels`"));
            }
        };
        for (field, given, in_url) in [
            ("username", self.username, &mut login.username),
            ("password", self.password, &mut login.password),
        ] {
            if given.is_some() && in_url.is_some() {
                return Err(at
                    .key(field)
                    .error(format!("the URL has a {field} too"))
                    .help("keep one of the two"));
            }
            *in_url = given.or(in_url.take());
        }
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

impl Parse for Server {
    const EXPECTED: &'static str =
        "a URL such as \"redis://127.0.0.1:6379\", \"rediss://…\" or \"unix:/path\"";

    fn parse(text: &str) -> Result<Self, String> {
        let info = text.into_connection_info().map_err(|_| Self::unexpected())?;
        if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
            return Err(
                "the server's certificate is always verified\nname its authority in `ca_file`"
                    .into(),
            );
        }
        let given = info.redis_settings();
        let (username, password) =
            (given.username().map(Into::into), given.password().map(Into::into));
        Ok(Self {
            address: info.addr().clone(),
            login: Login { username, password, db: given.db() },
        })
    }
}

impl Parse for OnFailure {
    const EXPECTED: &'static str = "\"local\", \"open\" or \"closed\"";

    fn parse(text: &str) -> Result<Self, String> {
        let modes = [("local", Self::Local), ("open", Self::Open), ("closed", Self::Closed)];
        word(text, "failure mode", &modes)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct MemorySection {
    /// The most keys held in memory. Default: 1,000,000.
    max_keys: Option<Within<1, 1_000_000_000>>,
}

impl MemorySection {
    pub fn max_keys(&self) -> usize {
        self.max_keys.map_or(1_000_000, |Within(keys)| keys as usize)
    }
}
