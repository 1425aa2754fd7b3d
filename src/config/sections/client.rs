//! `[client]`.

use http::HeaderName;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parsed};
use crate::identity::TrustedProxies;
use crate::policy::Networks;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ClientSection {
    /// Peers that may say who the client is. Default: nobody.
    trusted_proxies: OneOrMany<Parsed<IpNet>>,
    /// Where they say it. Default: x-forwarded-for.
    ip_header: Option<Parsed<HeaderName>>,
    /// Whether trusted proxies start each connection with a PROXY header.
    proxy_protocol: bool,
    /// Addresses that get 403.
    deny: OneOrMany<Parsed<IpNet>>,
    /// Addresses to which no limit applies.
    exempt: OneOrMany<Parsed<IpNet>>,
}

pub struct ClientSettings {
    pub proxies: TrustedProxies,
    pub deny: Networks,
    pub exempt: Networks,
}

impl ClientSection {
    pub fn build(self, at: &KeyPath<'_>) -> Result<ClientSettings, Error> {
        let trusted: Networks = self.trusted_proxies.values().collect();
        if self.ip_header.is_some() && trusted.is_empty() {
            return Err(needs_trusted_proxies(&at.key("ip_header"), "`ip_header` is"));
        }
        if self.proxy_protocol && trusted.is_empty() {
            return Err(needs_trusted_proxies(&at.key("proxy_protocol"), "a PROXY header is"));
        }
        let ip_header = header_or(self.ip_header, "x-forwarded-for");
        Ok(ClientSettings {
            proxies: TrustedProxies { trusted, ip_header, proxy_protocol: self.proxy_protocol },
            deny: self.deny.values().collect(),
            exempt: self.exempt.values().collect(),
        })
    }
}

pub fn needs_trusted_proxies(at: &KeyPath<'_>, subject: &str) -> Error {
    at.error(format!("{subject} believed only from trusted proxies, and there are none"))
        .help("list them under [client], as in `trusted_proxies = [\"10.0.0.0/8\"]`")
}

fn header_or(given: Option<Parsed<HeaderName>>, default: &'static str) -> HeaderName {
    given.map_or(HeaderName::from_static(default), |Parsed(name)| name)
}
