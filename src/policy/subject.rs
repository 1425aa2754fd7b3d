//! One way of naming a caller: what an override, a block or a ranking is about.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::{ApiKeyId, Caller, client_network};

/// Of the identities, each is narrower than the one before.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// Wider than an [`Self::Ip`]. It can be blocked, and nothing else.
    Range(IpNet),
    /// For IPv6, a /64.
    Ip(IpAddr),
    Tenant(Arc<str>),
    User(Arc<str>),
    ApiKey(ApiKeyId),
}

impl Subject {
    pub fn address(ip: IpAddr) -> Self {
        Self::Ip(client_network(ip.to_canonical(), 64))
    }

    pub fn network(network: IpNet) -> Self {
        let one_client = if network.addr().is_ipv4() { 32 } else { 64 };
        if network.prefix_len() >= one_client {
            return Self::address(network.addr());
        }
        Self::Range(network.trunc())
    }

    /// The range of this length that has the address in it.
    pub fn range_around(ip: IpAddr, prefix_len: u8) -> Option<Self> {
        Some(Self::Range(IpNet::new(client_network(ip, 64), prefix_len).ok()?.trunc()))
    }

    pub fn covers(&self, caller: &Caller) -> bool {
        match self {
            Self::Range(range) => range.contains(&client_network(caller.ip, 64)),
            _ => caller.subjects().any(|name| name == *self),
        }
    }
}

impl Caller {
    /// Every name that it has, from the narrowest to the widest.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> + use<> {
        let known = [
            self.api_key.map(Subject::ApiKey),
            self.user.clone().map(Subject::User),
            self.tenant.clone().map(Subject::Tenant),
        ];
        known.into_iter().flatten().chain([Subject::address(self.ip)])
    }
}

/// Safe to print: a name's control characters are escaped.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(range) => write!(f, "ip {range}"),
            Self::Ip(IpAddr::V4(address)) => write!(f, "ip {address}"),
            Self::Ip(IpAddr::V6(network)) => write!(f, "ip {network}/64"),
            Self::Tenant(name) => write!(f, "tenant {}", name.escape_debug()),
            Self::User(name) => write!(f, "user {}", name.escape_debug()),
            Self::ApiKey(id) => write!(f, "API key sha256:{}…", hex::encode(&id.0[..6])),
        }
    }
}
