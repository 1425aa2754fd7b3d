//! `[client]`.

use http::HeaderName;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Error;
use crate::config::place::Place;
use crate::config::value::{List, Text};
use crate::identity::Proxies;
use crate::policy::Networks;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ClientSection {
    /// Peers that may say who the client is. Default: nobody.
    trusted_proxies: List<Text<IpNet>>,
    /// Where they say it. Default: x-forwarded-for.
    ip_header: Option<Text<HeaderName>>,
    /// Whether trusted proxies start each connection with a PROXY header.
    proxy_protocol: bool,
    /// Addresses that get 403.
    deny: List<Text<IpNet>>,
    /// Addresses to which no limit applies.
    exempt: List<Text<IpNet>>,
}

pub struct Clients {
    pub proxies: Proxies,
    pub deny: Networks,
    pub exempt: Networks,
}

impl ClientSection {
    pub fn build(self, at: &Place<'_>) -> Result<Clients, Error> {
        let trusted: Networks = self.trusted_proxies.values().collect();
        if self.ip_header.is_some() && trusted.is_empty() {
            return Err(needs_trusted_proxies(&at.key("ip_header"), "`ip_header` is"));
        }
        if self.proxy_protocol && trusted.is_empty() {
            return Err(needs_trusted_proxies(&at.key("proxy_protocol"), "a PROXY header is"));
        }
        let ip_header = header_or(self.ip_header, "x-forwarded-for");
        Ok(Clients {
            proxies: Proxies { trusted, ip_header, proxy_protocol: self.proxy_protocol },
            deny: self.deny.values().collect(),
            exempt: self.exempt.values().collect(),
        })
    }
}

pub fn needs_trusted_proxies(at: &Place<'_>, subject: &str) -> Error {
    at.error(format!("{subject} believed only from trusted proxies, and there are none"))
        .help("list them under [client], as in `trusted_proxies = [\"10.0.0.0/8\"]`")
}

pub fn header_or(given: Option<Text<HeaderName>>, default: &'static str) -> HeaderName {
    given.map_or(HeaderName::from_static(default), |Text(name)| name)
}
