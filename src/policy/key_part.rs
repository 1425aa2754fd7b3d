//! The things that a key can be made of.

use std::borrow::Cow;
use std::fmt;

use http::HeaderName;

use super::{Caller, Hit, Request, Subject, in_any_spelling};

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
    /// The verified identity that this part comes to for `caller`, after falling back.
    pub fn identity(&self, caller: &Caller) -> Option<Subject> {
        match (self, &caller.tenant, &caller.user) {
            (Self::Tenant, Some(tenant), _) => Some(Subject::Tenant(tenant.clone())),
            (Self::Tenant | Self::User, _, Some(user)) => Some(Subject::User(user.clone())),
            (Self::Tenant | Self::User | Self::ApiKey, ..) => caller.api_key.map(Subject::ApiKey),
            _ => None,
        }
    }

    /// What a part that is not about the caller takes from the request.
    pub(super) fn value<'a>(
        &self,
        request: &'a Request<'_>,
        hit: Hit<'a>,
    ) -> Option<Cow<'a, [u8]>> {
        let bytes = |text: Cow<'a, str>| match text {
            Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
            Cow::Owned(text) => Cow::Owned(text.into_bytes()),
        };
        let method = || request.method.as_str().to_ascii_uppercase();
        match self {
            Self::Ip | Self::ApiKey | Self::User | Self::Tenant | Self::Global => None,
            Self::Host => Some(request.host().as_bytes().into()),
            Self::Method => Some(bytes(method().into())),
            Self::Endpoint => {
                Some(bytes(format!("{} {}", method(), hit.patterns().next()?.as_str()).into()))
            }
            Self::Capture(name) => {
                hit.patterns().find_map(|pattern| pattern.capture(name, hit.reading)).map(bytes)
            }
            Self::Header(name) => {
                sole(in_any_spelling(request.headers, name)).map(|value| value.as_bytes().into())
            }
            Self::Query(name) => sole(request.query_in_any_spelling(name)).map(bytes),
            Self::Cookie(name) => sole(request.cookie(name)),
        }
    }

    /// Whether a caller is counted by address for this part, or is when it is missing.
    pub fn can_be_address(&self) -> bool {
        *self == Self::Ip || self.is_verified_identity() || self.is_callers_choice()
    }

    pub fn is_verified_identity(&self) -> bool {
        matches!(self, Self::ApiKey | Self::User | Self::Tenant)
    }

    /// Whether any value that a caller makes up gets a new bucket. `host` can be like that too.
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

/// The value, if there is exactly one. Given several, we cannot know which the backend takes, and
/// an extra one must not buy a new bucket.
fn sole<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}
