//! The other end of a connection: the client itself, or a proxy in front of us.

use std::net::IpAddr;

use super::IdleTracker;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}

/// What the upstream's side needs to know of a connection.
pub struct Peer {
    pub ip: IpAddr,
    pub ip_text: String,
    pub scheme: Scheme,
    pub activity: IdleTracker,
}

impl Peer {
    pub fn new(ip: IpAddr, scheme: Scheme, activity: IdleTracker) -> Self {
        Self { ip, ip_text: ip.to_string(), scheme, activity }
    }
}
