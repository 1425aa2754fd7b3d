//! Headers in which an authenticating gateway names the caller.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use super::Claims;

#[derive(Debug, Default)]
pub struct GatewayHeaders {
    pub tenant: Option<HeaderName>,
    pub user: Option<HeaderName>,
    pub plan: Option<HeaderName>,
    pub billing_day: Option<HeaderName>,
}

impl GatewayHeaders {
    pub fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.all().into_iter().flatten()
    }

    fn all(&self) -> [&Option<HeaderName>; 4] {
        [&self.tenant, &self.user, &self.plan, &self.billing_day]
    }

    pub fn is_empty(&self) -> bool {
        self.names().next().is_none()
    }

    pub(super) fn read(&self, headers: &HeaderMap) -> Claims {
        let said = |name: &Option<HeaderName>| last_text(headers, name.as_ref()?);
        Claims::from_texts(self.all().map(said))
    }
}

/// If a gateway appends to what the client sent, the last value is the gateway's.
fn last_text(headers: &HeaderMap, name: &HeaderName) -> Option<Arc<str>> {
    let value = headers.get_all(name).into_iter().next_back()?.as_bytes().trim_ascii();
    match str::from_utf8(value) {
        Ok("") => None,
        Ok(text) => Some(text.into()),
        // Escaping, unlike replacing, keeps two names that are not UTF-8 apart.
        Err(_) => Some(value.escape_ascii().to_string().into()),
    }
}
