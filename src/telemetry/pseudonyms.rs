//! How logs refer to a caller without saying who it is.

use std::io;
use std::net::IpAddr;

use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use sha2::Sha256;

use crate::policy::{Caller, Subject, client_network};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Privacy {
    /// `None` picks one at random, so that digests mean nothing outside this process.
    pub digest_key: Option<String>,
    pub raw_addresses: bool,
}

pub struct Pseudonyms {
    digester: Hmac<Sha256>,
    raw_addresses: bool,
}

#[derive(Serialize)]
pub struct Pseudonym<'a> {
    pub client: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<&'a str>,
}

impl Pseudonyms {
    pub fn new(privacy: &Privacy) -> io::Result<Self> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        let key = privacy.digest_key.as_ref().map_or(&random[..], String::as_bytes);
        let digester = Hmac::new_from_slice(key).map_err(io::Error::other)?;
        Ok(Self { digester, raw_addresses: privacy.raw_addresses })
    }

    pub(super) fn of<'a>(&self, caller: &'a Caller) -> Pseudonym<'a> {
        Pseudonym {
            client: self.address(caller.ip),
            api_key: caller.api_key.map(|key| self.digest(b'k', &key.0)),
            user: caller.user.as_ref().map(|user| self.digest(b'u', user.as_bytes())),
            tenant: caller.tenant.as_deref(),
            plan: caller.plan.as_deref(),
        }
    }

    pub(super) fn of_subject(&self, subject: &Subject) -> String {
        match subject {
            Subject::Range(range) => {
                format!("range {}/{}", self.address(range.addr()), range.prefix_len())
            }
            Subject::Ip(ip) => format!("client {}", self.address(*ip)),
            Subject::Tenant(name) => format!("tenant {name}"),
            Subject::User(name) => format!("user {}", self.digest(b'u', name.as_bytes())),
            Subject::ApiKey(key) => format!("api_key {}", self.digest(b'k', &key.0)),
        }
    }

    /// An IPv6 client is its /64, as it is to a limit by default.
    fn address(&self, ip: IpAddr) -> String {
        match client_network(ip, 64) {
            _ if self.raw_addresses => ip.to_string(),
            IpAddr::V4(address) => self.digest(b'4', &address.octets()),
            IpAddr::V6(network) => self.digest(b'6', &network.octets()),
        }
    }

    fn digest(&self, kind: u8, value: &[u8]) -> String {
        let mac = self.digester.clone().chain_update([kind]).chain_update(value).finalize();
        hex::encode(&mac.as_bytes()[..8])
    }
}
