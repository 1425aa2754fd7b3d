//! The headers that the config sets on requests to an upstream.

use std::fmt::{self, Write};
use std::sync::Arc;

use http::HeaderName;

use crate::identity::header_text;
use crate::policy::{Caller, cgi_equivalent};

pub struct RequestHeaders(pub Vec<(HeaderName, Vec<Piece>)>);

#[derive(Clone, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    ClientIp,
    Tenant,
    User,
    Plan,
    RequestId,
    UpstreamHost,
}

impl RequestHeaders {
    pub fn replaces(&self, name: &HeaderName) -> bool {
        self.0.iter().any(|(own, _)| cgi_equivalent(own.as_str(), name.as_str()))
    }

    pub fn uses_request_id(&self) -> bool {
        self.0.iter().any(|(_, pieces)| pieces.contains(&Piece::RequestId))
    }
}

/// The values may be secrets.
impl fmt::Debug for RequestHeaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

/// The same, with what the placeholders stand for in one request.
pub struct FilledHeaders {
    pub config: Arc<RequestHeaders>,
    pub caller: Caller,
    pub request_id: String,
    pub upstream_host: String,
}

impl FilledHeaders {
    /// Those that come out empty are left out.
    pub fn fields(&self) -> impl Iterator<Item = (&HeaderName, String)> {
        let filled = self.config.0.iter().map(|(name, pieces)| {
            let mut value = String::new();
            // Writing to a string does not fail.
            let _ = pieces.iter().try_for_each(|piece| self.write(piece, &mut value));
            (name, value.trim_ascii().to_owned())
        });
        filled.filter(|(_, value)| !value.is_empty())
    }

    fn write(&self, piece: &Piece, out: &mut String) -> fmt::Result {
        let name = match piece {
            Piece::Text(text) => return out.write_str(text),
            Piece::ClientIp => return write!(out, "{}", self.caller.ip),
            Piece::UpstreamHost => return out.write_str(&self.upstream_host),
            Piece::Tenant => self.caller.tenant.as_deref().unwrap_or_default(),
            Piece::User => self.caller.user.as_deref().unwrap_or_default(),
            Piece::Plan => self.caller.plan.as_deref().unwrap_or_default(),
            Piece::RequestId => &self.request_id,
        };
        write!(out, "{}", header_text(name))
    }
}
