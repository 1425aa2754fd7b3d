//! Where an upstream is, and how it is spoken to.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use http::Uri;
use http::uri::{Authority, PathAndQuery};

use super::UpstreamTls;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Tcp { scheme: Scheme, authority: Authority, port: u16 },
    Unix(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Http,
    Https,
    /// HTTP/2 without TLS.
    H2c,
}

/// An origin, with the authorities that may vouch for it if it uses TLS.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub origin: Origin,
    pub trust: Option<UpstreamTls>,
    pub health_check: Option<PathAndQuery>,
}

impl Origin {
    pub fn uses_tls(&self) -> bool {
        self.scheme() == Scheme::Https
    }

    pub(super) fn scheme(&self) -> Scheme {
        match self {
            Self::Tcp { scheme, .. } => *scheme,
            Self::Unix(_) => Scheme::Http,
        }
    }

    /// The host and any port, as they are written.
    pub(in crate::proxy) fn authority(&self) -> &str {
        match self {
            Self::Tcp { authority, .. } => authority.as_str(),
            Self::Unix(_) => "localhost",
        }
    }

    /// The name or address, without brackets.
    pub(super) fn host(&self) -> &str {
        match self {
            Self::Tcp { authority, .. } => authority.host().trim_matches(['[', ']']),
            Self::Unix(_) => "localhost",
        }
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a URL such as `http://127.0.0.1:3000`\n\
                                it starts with `http://`, `https://`, `h2c://` or `unix:`";
        let (scheme, rest) = text.split_once(':').ok_or(EXPECTED)?;
        let (scheme, default_port) = match &*scheme.to_lowercase() {
            "http" => (Scheme::Http, 80),
            "https" => (Scheme::Https, 443),
            "h2c" => (Scheme::H2c, 80),
            "unix" if !rest.is_empty() => {
                return Ok(Self::Unix(rest.strip_prefix("//").unwrap_or(rest).into()));
            }
            _ => return Err(EXPECTED),
        };
        let uri: Uri = text.parse().or(Err(EXPECTED))?;
        let authority = uri.scheme().and(uri.authority()).ok_or(EXPECTED)?;
        if authority.as_str().contains('@') {
            return Err("an upstream takes no user name or password");
        }
        if uri.path() != "/" || uri.query().is_some() {
            return Err("an upstream has no path: each request keeps its own");
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => default_port,
            Some(port @ 1..) if !authority.host().is_empty() => port,
            _ => return Err(EXPECTED),
        };
        Ok(Self::Tcp { scheme, authority: authority.clone(), port })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { scheme: Scheme::Http, authority, .. } => write!(f, "http://{authority}"),
            Self::Tcp { scheme: Scheme::Https, authority, .. } => write!(f, "https://{authority}"),
            Self::Tcp { scheme: Scheme::H2c, authority, .. } => write!(f, "h2c://{authority}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}
