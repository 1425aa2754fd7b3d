//! Who a limit counts, reduced to a digest.

use std::borrow::Cow;
use std::net::IpAddr;

use http::Method;
use sha2::{Digest as _, Sha256};
use smallvec::{SmallVec, smallvec};

use super::{Caller, KeyPart, Matchers, PathMatch, Request, Subject, client_network};
use crate::algorithm::{CallerKey, Check};

/// How many ways one reading of a path may combine with those of a key's other parts.
const MAX_COMBINATIONS: usize = 16;
const FORMATS: [&str; 6] = ["json", "xml", "html", "csv", "js", "txt"];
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
            KeyPart::Tenant => Check::TENANT_BREADTH,
            _ => 4,
        };
        let narrowest: u8 = self.parts.iter().map(breadth).min().unwrap_or(0);
        narrowest.saturating_sub(self.parts.len().min(3) as u8)
    }

    /// The buckets that a request falls in. There are several only if backends could differ on
    /// what it says: charging each leaves the caller nothing to gain by that. `None` if there are
    /// too many, or an attribute has conflicting values.
    pub fn digests(
        &self,
        matchers: &Matchers,
        request: &Request<'_>,
        caller: &Caller,
    ) -> Option<SmallVec<[CallerKey; 1]>> {
        // The commonest keys have one reading, and need none of the lists below.
        if self.parts.iter().all(KeyPart::depends_on_caller_alone) {
            return Some([self.digest_of(caller, Some(caller.ip), |_| None).ok()?].into());
        }
        let mut digests = SmallVec::new();
        if self.parts.iter().any(|part| matches!(part, KeyPart::Endpoint | KeyPart::Capture(_))) {
            for hit in matchers.hits(request, caller) {
                digests.extend(self.digests_at(hit, request, caller)?);
            }
        }
        if digests.is_empty() {
            digests = self.digests_at(PathMatch::default(), request, caller)?;
        }
        digests.sort_unstable();
        digests.dedup();
        Some(digests)
    }

    /// Whether a part is the address, or falls back to it for this request.
    pub fn uses_address(&self, request: &Request<'_>, caller: &Caller) -> bool {
        self.parts.iter().any(|part| {
            part.can_be_address()
                && part.identity(caller).is_none()
                && part.readings(request, PathMatch::default(), &[]).contains(&None)
        })
    }

    /// The bucket of a caller who is described rather than seen. Fails with the part that is
    /// missing: `address` and `value` give what is known besides the caller's names.
    pub fn digest_of<'a>(
        &self,
        caller: &Caller,
        address: Option<IpAddr>,
        value: impl Fn(&KeyPart) -> Option<Cow<'a, [u8]>>,
    ) -> Result<CallerKey, &KeyPart> {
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
                (_, Some(value)) => add(b'v', self.canonical_value(part, &value)),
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
    fn canonical_value<'v>(&self, part: &KeyPart, value: &'v [u8]) -> &'v [u8] {
        match part {
            KeyPart::Method | KeyPart::Endpoint => self.fold_unknown_method(value),
            KeyPart::Capture(_) => plain_capture(value),
            _ => value,
        }
    }

    /// Many backends serve any method, so those that a caller may have made up share one bucket.
    fn fold_unknown_method<'v>(&self, value: &'v [u8]) -> &'v [u8] {
        let (method, rest) = value.split_at(memchr::memchr(b' ', value).unwrap_or(value.len()));
        if self.known_methods().any(|own| own.as_bytes() == method) { value } else { rest }
    }

    fn known_methods(&self) -> impl Iterator<Item = &str> {
        STANDARD_METHODS.into_iter().chain(self.methods.iter().map(Method::as_str))
    }

    /// The request's own method, or the GET that covers it, and any that it asks to be taken for.
    fn methods_of<'a>(&'a self, request: &'a Request<'_>) -> SmallVec<[&'a str; 2]> {
        let mut methods = smallvec![request.method.as_str()];
        if self.parts.iter().any(|part| matches!(part, KeyPart::Method | KeyPart::Endpoint)) {
            let names = |method| self.methods.contains(&method);
            if request.method == Method::HEAD && names(Method::GET) && !names(Method::HEAD) {
                return smallvec!["GET"];
            }
            let asked: Vec<_> = request.method_overrides().collect();
            let is_asked =
                |own: &&str| asked.iter().any(|method| method.eq_ignore_ascii_case(own.as_bytes()));
            methods.extend(self.known_methods().filter(is_asked));
        }
        methods
    }

    /// One for each way to combine the readings of the parts.
    fn digests_at(
        &self,
        hit: PathMatch<'_>,
        request: &Request<'_>,
        caller: &Caller,
    ) -> Option<SmallVec<[CallerKey; 1]>> {
        let methods = self.methods_of(request);
        // Combinations are numbered like an odometer, on which each part has its step.
        let (mut wheels, mut combinations) = (SmallVec::<[_; 2]>::new(), 1);
        for part in &self.parts {
            let (readings, step) = (part.readings(request, hit, &methods), combinations);
            if matches!(part, KeyPart::Attribute(_)) && readings.len() > 1 {
                return None;
            }
            combinations = Some(step * readings.len()).filter(|&all| all <= MAX_COMBINATIONS)?;
            wheels.push((part, readings, step));
        }

        let digest = |number: usize| {
            let value = |part: &KeyPart| {
                let (_, readings, step) = wheels.iter().find(|(own, ..)| *own == part)?;
                readings.get(number / step % readings.len())?.as_deref().map(Cow::Borrowed)
            };
            // With an address, nothing can be missing.
            self.digest_of(caller, Some(caller.ip), value).ok()
        };
        (0..combinations).map(digest).collect()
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

/// Without a format suffix, which would give one resource many buckets. Other dots are part of a
/// name, as in `ann.smith`.
fn plain_capture(text: &[u8]) -> &[u8] {
    fn split(text: &[u8]) -> Option<(&[u8], &[u8])> {
        memchr::memrchr(b'.', text).map(|dot| (&text[..dot], &text[dot + 1..]))
    }
    let is_format = |suffix| FORMATS.iter().any(|format| format.as_bytes() == suffix);
    let text = split(text).filter(|(_, suffix)| is_format(*suffix)).map_or(text, |(name, _)| name);
    plain_number(text).or_else(|| plain_number(split(text)?.0)).unwrap_or(text)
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
