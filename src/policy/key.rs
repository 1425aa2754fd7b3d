//! Who a limit counts, boiled down to a digest.

use std::fmt;
use std::net::IpAddr;

use http::HeaderName;
use sha2::{Digest as _, Sha256};
use smallvec::SmallVec;

use super::{Caller, Hit, Matchers, Request, client_network};
use crate::algorithm::Digest;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyPart {
    Ip,
    ApiKey,
    User,
    Tenant,
    Global,
    Host,
    Method,
    Endpoint,
    Capture(String),
    Header(HeaderName),
    Query(String),
    Cookie(String),
}

impl KeyPart {
    pub fn is_verified_identity(&self) -> bool {
        matches!(self, Self::ApiKey | Self::User | Self::Tenant)
    }

    /// Whether a caller gets a new bucket just by making up a value.
    pub fn is_callers_choice(&self) -> bool {
        matches!(self, Self::Header(_) | Self::Query(_) | Self::Cookie(_))
    }
}

/// As it is written in the config.
impl fmt::Display for KeyPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => f.write_str("ip"),
            Self::ApiKey => f.write_str("api_key"),
            Self::User => f.write_str("user"),
            Self::Tenant => f.write_str("tenant"),
            Self::Global => f.write_str("global"),
            Self::Host => f.write_str("host"),
            Self::Method => f.write_str("method"),
            Self::Endpoint => f.write_str("endpoint"),
            Self::Capture(name) => write!(f, "path:{name}"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct KeySpec {
    /// Sorted, so that rewriting the list in another order keeps everyone's usage.
    parts: Vec<KeyPart>,
    pub ipv6_prefix: u8,
}

impl KeySpec {
    pub fn new(mut parts: Vec<KeyPart>, ipv6_prefix: u8) -> Self {
        parts.sort_by_cached_key(KeyPart::to_string);
        Self { parts, ipv6_prefix }
    }

    pub fn parts(&self) -> &[KeyPart] {
        &self.parts
    }

    /// Roughly, how many callers share one key: the fewer, the lower.
    pub fn breadth(&self) -> u8 {
        let breadth = |part: &KeyPart| match part {
            KeyPart::Global => 16,
            KeyPart::Host | KeyPart::Method | KeyPart::Endpoint | KeyPart::Capture(_) => 12,
            KeyPart::Tenant => 8,
            _ => 4,
        };
        let narrowest: u8 = self.parts.iter().map(breadth).min().unwrap_or(0);
        narrowest.saturating_sub(self.parts.len().min(3) as u8)
    }

    /// The buckets that a request falls in. There are several only if backends could differ on
    /// which resource its path names: charging each leaves the caller nothing to gain by that.
    pub fn digests(
        &self,
        matchers: &Matchers,
        request: &Request<'_>,
        caller: &Caller,
    ) -> SmallVec<[Digest; 1]> {
        let mut digests = SmallVec::new();
        if self.parts.iter().any(|part| matches!(part, KeyPart::Endpoint | KeyPart::Capture(_))) {
            digests.extend(
                matchers.hits(request, caller).map(|hit| self.digest(request, caller, hit)),
            );
            digests.sort_unstable();
            digests.dedup();
        }
        if digests.is_empty() {
            digests.push(self.digest(request, caller, Hit::default()));
        }
        digests
    }

    /// Digests name keys in Redis, so the bytes that are hashed here are a stored format.
    fn digest(&self, request: &Request<'_>, caller: &Caller, hit: Hit<'_>) -> Digest {
        let mut fields = Fields(Sha256::new());
        for part in &self.parts {
            if fields.add_part(part, request, caller, hit).is_none() {
                fields.add_address(caller.ip, self.ipv6_prefix);
            }
        }
        fields.0.into()
    }
}

/// Each field goes in with its kind and length, so no two lists of fields give the same bytes.
struct Fields(Sha256);

impl Fields {
    fn add(&mut self, kind: u8, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        self.0.update([kind]);
        self.0.update((value.len() as u32).to_le_bytes());
        self.0.update(value);
    }

    /// `None` if the part comes down to the caller's address.
    fn add_part(
        &mut self,
        part: &KeyPart,
        request: &Request<'_>,
        caller: &Caller,
        hit: Hit<'_>,
    ) -> Option<()> {
        use KeyPart::*;
        match (part, &caller.tenant, &caller.user) {
            (Ip, ..) => return None,
            (Tenant, Some(tenant), _) => self.add(b't', &**tenant),
            (Tenant | User, _, Some(user)) => self.add(b'u', &**user),
            (Tenant | User | ApiKey, ..) => self.add(b'k', caller.api_key?.0),
            (Global, ..) => self.add(b'g', ""),
            (Host, ..) => self.add(b'h', request.host()),
            (Method, ..) => self.add(b'm', request.method.as_str().to_ascii_uppercase()),
            (Endpoint, ..) => {
                self.add_part(&Method, request, caller, hit);
                self.add(b'e', hit.patterns().next()?.as_str());
            }
            (Capture(name), ..) => {
                let value = hit.patterns().find_map(|pattern| pattern.capture(name, hit.reading));
                self.add(b'p', &*value?);
            }
            (Header(name), ..) => self.add(b'v', sole(request.headers.get_all(name).iter())?),
            (Query(name), ..) => self.add(b'v', &*sole(request.query(name))?),
            (Cookie(name), ..) => self.add(b'v', sole(request.cookie(name))?),
        }
        Some(())
    }

    fn add_address(&mut self, address: IpAddr, ipv6_prefix: u8) {
        match client_network(address, ipv6_prefix) {
            IpAddr::V4(address) => self.add(b'4', address.octets()),
            IpAddr::V6(network) => self.add(b'6', network.octets()),
        }
    }
}

/// The value, if there is exactly one. Given several, we cannot know which the backend takes, and
/// an extra one must not buy a new bucket.
fn sole<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}
