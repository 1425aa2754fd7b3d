//! The things that a key can be made of.

use std::borrow::Cow;
use std::fmt;

use http::{HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::{Caller, PathMatch, Request, Subject, in_any_spelling};
use crate::body::FieldName;

type Value<'a> = Cow<'a, [u8]>;
pub(super) type Variants<'a> = SmallVec<[Option<Value<'a>>; 1]>;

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
    Attribute(String),
    Body(FieldName),
}

impl KeyPart {
    /// The verified identity that this part comes to for `caller`, after falling back.
    pub fn identity(&self, caller: &Caller) -> Option<Subject> {
        match (self, &caller.tenant, &caller.user) {
            (Self::Tenant, Some(tenant), _) => Some(Subject::Tenant(tenant.clone())),
            (Self::Tenant | Self::User, _, Some(user)) => Some(Subject::User(user.clone())),
            (Self::Tenant | Self::User | Self::ApiKey, ..) => caller.api_key.map(Subject::ApiKey),
            _ => None,
        }
    }

    /// What a backend may take this part of the request to be. `None` falls back to the caller.
    pub(super) fn readings<'a>(
        &self,
        request: &'a Request<'_>,
        hit: PathMatch<'a>,
        methods: &[&'a str],
    ) -> Variants<'a> {
        let bytes = |text: Cow<'a, str>| match text {
            Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
            Cow::Owned(text) => Cow::Owned(text.into_bytes()),
        };
        let methods = methods.iter().map(|method| method.to_ascii_uppercase());
        match self {
            Self::Ip | Self::ApiKey | Self::User | Self::Tenant | Self::Global => [None].into(),
            Self::Host => [Some(request.host().as_bytes().into())].into(),
            Self::Method => methods.map(|method| Some(bytes(method.into()))).collect(),
            Self::Endpoint => {
                let pattern = hit.patterns().next();
                let endpoint =
                    |method| Some(bytes(format!("{method} {}", pattern?.as_str()).into()));
                methods.map(endpoint).collect()
            }
            Self::Capture(name) => {
                [hit.patterns().find_map(|pattern| pattern.capture(name, hit.reading)).map(bytes)]
                    .into()
            }
            Self::Header(name) => {
                let bytes = |value: &'a HeaderValue| value.as_bytes().into();
                let as_named = request.headers.get_all(name).into_iter();
                choices(in_any_spelling(request.headers, name).map(bytes), as_named.map(bytes))
            }
            Self::Query(name) => choices(
                request.query_in_any_spelling(name).map(bytes),
                request.query(name).map(bytes),
            ),
            Self::Cookie(name) => choices(request.cookie(name), []),
            Self::Body(name) => {
                [request.body.value(name).map(|value| value.canonical.as_bytes().into())].into()
            }
            Self::Attribute(name) => {
                choices(request.attribute(name).map(|value| value.as_bytes().into()), [])
            }
        }
    }

    /// For a report: what the request has for this part, unless it falls back to the caller.
    pub fn value(&self, request: &Request<'_>) -> Option<String> {
        let value = self.readings(request, PathMatch::default(), &[]).into_iter().next()??;
        Some(String::from_utf8_lossy(&value).into())
    }

    /// Whether a caller is counted by address for this part, or is when it is missing.
    pub fn can_be_address(&self) -> bool {
        matches!(self, Self::Ip | Self::Attribute(_))
            || self.is_verified_identity()
            || self.is_callers_choice()
    }

    pub(super) fn depends_on_caller_alone(&self) -> bool {
        matches!(self, Self::Ip | Self::Global) || self.is_verified_identity()
    }

    pub fn is_verified_identity(&self) -> bool {
        matches!(self, Self::ApiKey | Self::User | Self::Tenant)
    }

    /// Whether any value that a caller makes up gets a new bucket. `host` can be like that too.
    pub fn is_callers_choice(&self) -> bool {
        matches!(self, Self::Header(_) | Self::Query(_) | Self::Cookie(_) | Self::Body(_))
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
            Self::Attribute(name) => write!(f, "attr:{name}"),
            Self::Body(name) => write!(f, "body:{name}"),
        }
    }
}

/// The value, if `all` agree on one. Otherwise a backend takes the first or the last, of all or of
/// those spelt `as_named`. An extra value must not buy a new bucket, so the address is charged too.
/// An empty one names nobody, and strangers would share its bucket.
fn choices<'a>(
    all: impl Iterator<Item = Value<'a>>,
    as_named: impl IntoIterator<Item = Value<'a>>,
) -> Variants<'a> {
    let mut all: SmallVec<[_; 2]> = all.collect();
    all.dedup();
    if all.len() <= 1 {
        return [all.pop().filter(|value| !value.is_empty())].into();
    }
    let as_named: Vec<_> = as_named.into_iter().collect();
    let mut ends = vec![None, all.first(), all.last(), as_named.first(), as_named.last()];
    ends.retain(|end| !end.is_some_and(|value| value.is_empty()));
    ends.sort_unstable();
    ends.dedup();
    ends.into_iter().map(Option::<&Value<'a>>::cloned).collect()
}
