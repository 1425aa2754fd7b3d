//! Who a limit counts, boiled down to a digest.

use std::borrow::Cow;
use std::net::IpAddr;

use http::Method;
use sha2::{Digest as _, Sha256};
use smallvec::SmallVec;

use super::{Caller, Hit, KeyPart, Matchers, Request, Subject, client_network};
use crate::algorithm::Digest;

const STANDARD_METHODS: [&str; 8] =
    ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"];

#[derive(Clone, Debug)]
pub struct KeySpec {
    /// Sorted, so that rewriting the list in another order keeps everyone's usage.
    parts: Vec<KeyPart>,
    pub ipv6_prefix: u8,
    /// Those that the limit's `match` names.
    methods: Vec<Method>,
}

impl KeySpec {
    pub fn new(mut parts: Vec<KeyPart>, ipv6_prefix: u8, matchers: &Matchers) -> Self {
        parts.sort_by_cached_key(KeyPart::to_string);
        let methods = matchers.0.iter().flat_map(|matcher| &matcher.methods).cloned().collect();
        Self { parts, ipv6_prefix, methods }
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
            let hits = matchers.hits(request, caller);
            digests.extend(hits.map(|hit| self.digest(request, caller, hit)));
            digests.sort_unstable();
            digests.dedup();
        }
        if digests.is_empty() {
            digests.push(self.digest(request, caller, Hit::default()));
        }
        digests
    }

    /// The bucket of a caller who is described rather than seen. Fails with the part that is
    /// missing: `address` and `value` give what is known besides the caller's names.
    pub fn digest_of<'a>(
        &self,
        caller: &Caller,
        address: Option<IpAddr>,
        value: impl Fn(&KeyPart) -> Option<Cow<'a, [u8]>>,
    ) -> Result<Digest, &KeyPart> {
        // Digests name keys in Redis, so the bytes that are hashed here are a stored format. Each
        // field goes in with its kind and length, so no two lists of fields give the same bytes.
        let mut hasher = Sha256::new();
        let mut add = |kind: u8, bytes: &[u8]| {
            hasher.update([kind]);
            hasher.update((bytes.len() as u32).to_le_bytes());
            hasher.update(bytes);
        };
        for part in &self.parts {
            match (part.identity(caller), value(part)) {
                (Some(Subject::Tenant(name)), _) => add(b't', name.as_bytes()),
                (Some(Subject::User(name)), _) => add(b'u', name.as_bytes()),
                (Some(Subject::ApiKey(id)), _) => add(b'k', &id.0),
                (_, Some(value)) => add(b'v', self.essence(part, &value)),
                _ if *part == KeyPart::Global => add(b'g', b""),
                _ => match client_network(address.ok_or(part)?, self.ipv6_prefix) {
                    IpAddr::V4(address) => add(b'4', &address.octets()),
                    IpAddr::V6(network) => add(b'6', &network.octets()),
                },
            }
        }
        Ok(hasher.into())
    }

    /// Leaves out what a caller could vary without the backend caring.
    fn essence<'v>(&self, part: &KeyPart, value: &'v [u8]) -> &'v [u8] {
        match part {
            KeyPart::Method | KeyPart::Endpoint => self.without_odd_method(value),
            KeyPart::Capture(_) => plain_number(value).unwrap_or(value),
            _ => value,
        }
    }

    /// Many backends serve any method, so those that a caller may have made up share one bucket.
    fn without_odd_method<'v>(&self, value: &'v [u8]) -> &'v [u8] {
        let (method, rest) = value.split_at(memchr::memchr(b' ', value).unwrap_or(value.len()));
        let mut known = STANDARD_METHODS.into_iter().chain(self.methods.iter().map(Method::as_str));
        if known.any(|own| own.as_bytes() == method) { value } else { rest }
    }

    fn digest(&self, request: &Request<'_>, caller: &Caller, hit: Hit<'_>) -> Digest {
        let digest = self.digest_of(caller, Some(caller.ip), |part| part.value(request, hit));
        // With an address, nothing can be missing.
        digest.unwrap_or(Digest([0; 12]))
    }

    /// The name by which this key knows a caller. If it has none, the caller's best known.
    pub fn subject(&self, caller: &Caller) -> Subject {
        let address = || Subject::address(caller.ip);
        let identities = self.parts.iter().filter_map(|part| part.identity(caller));
        match identities.max() {
            Some(narrowest) => narrowest,
            None if self.parts.contains(&KeyPart::Ip) => address(),
            None => KeyPart::Tenant.identity(caller).unwrap_or_else(address),
        }
    }

    /// Whether numbers for `subject`, one of this caller's names, would leave others' buckets
    /// alone.
    pub fn can_single_out(&self, subject: &Subject, caller: &Caller) -> bool {
        self.parts.iter().any(|part| match (part.identity(caller), subject) {
            // A tenant covers its users, and a user their keys.
            (Some(counted), Subject::Tenant(_) | Subject::User(_) | Subject::ApiKey(_)) => {
                counted >= *subject
            }
            (None, Subject::Ip(_)) => part.can_be_address(),
            _ => false,
        })
    }
}

/// `7` for `007`, `+7` and `7.0`. `None` if it is not a whole number.
fn plain_number(text: &[u8]) -> Option<&[u8]> {
    let text = str::from_utf8(text).ok()?.trim().trim_start_matches('+');
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let is_whole = whole.bytes().all(|byte| byte.is_ascii_digit())
        && fraction.bytes().all(|byte| byte == b'0');
    let zeros = whole.len() - whole.trim_start_matches('0').len().max(1).min(whole.len());
    (is_whole && !whole.is_empty()).then(|| &whole.as_bytes()[zeros..])
}
