//! One way of naming a caller: what an override, a block or a ranking is about.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use super::{ApiKeyId, Caller, client_network};

/// Of the identities, each is narrower than the one before.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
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
            Self::Ip(IpAddr::V4(address)) => write!(f, "ip {address}"),
            Self::Ip(IpAddr::V6(network)) => write!(f, "ip {network}/64"),
            Self::Tenant(name) => write!(f, "tenant {}", name.escape_debug()),
            Self::User(name) => write!(f, "user {}", name.escape_debug()),
            Self::ApiKey(id) => write!(f, "API key sha256:{}…", hex::encode(&id.0[..6])),
        }
    }
}
