//! Who is calling: the address behind trusted proxies, an API key, a gateway's word.

mod address;
mod tenants;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

pub use address::{Address, Proxies};
pub use tenants::{Tenant, Tenants};

use crate::policy::{ApiKeyId, Caller};

/// Headers in which an authenticating gateway names the caller.
#[derive(Debug, Default)]
pub struct GatewayHeaders {
    pub tenant: Option<HeaderName>,
    pub user: Option<HeaderName>,
    pub plan: Option<HeaderName>,
}

impl GatewayHeaders {
    pub fn names(&self) -> impl Iterator<Item = &HeaderName> {
        [&self.tenant, &self.user, &self.plan].into_iter().flatten()
    }
}

#[derive(Debug)]
pub struct Identifier {
    pub proxies: Proxies,
    pub api_key_header: HeaderName,
    pub gateway: GatewayHeaders,
    pub tenants: Tenants,
}

impl Identifier {
    /// `client` is the address from [`Proxies::client`]; `peer` is who holds the connection.
    pub fn identify(&self, client: IpAddr, peer: IpAddr, headers: &HeaderMap) -> Caller {
        let mut caller = Caller::anonymous(client);
        if self.proxies.trusted.contains(peer) {
            let said = |name: &Option<HeaderName>| last_text(headers, name.as_ref()?);
            caller.tenant = said(&self.gateway.tenant);
            caller.user = said(&self.gateway.user);
            caller.plan = said(&self.gateway.plan);
        }
        if let Some((key, tenant)) = self.listed_key(headers) {
            caller.api_key = Some(key);
            caller.tenant = Some(tenant.name.clone());
        }
        if caller.plan.is_none() {
            caller.plan = caller.tenant.as_deref().and_then(|name| self.tenants.plan_of(name));
        }
        caller
    }

    /// Looks at every value, so that a decoy beside a real key does not hide it.
    fn listed_key(&self, headers: &HeaderMap) -> Option<(ApiKeyId, &Tenant)> {
        if !self.tenants.have_keys() {
            return None;
        }
        let keys = headers.get_all(&self.api_key_header).into_iter();
        keys.filter_map(|value| credential(&self.api_key_header, value))
            .map(ApiKeyId::of)
            .find_map(|key| Some((key, self.tenants.owner_of(key)?)))
    }
}

/// The credential in a header: a Bearer token in `Authorization`, or else the whole value.
fn credential<'a>(name: &HeaderName, value: &'a HeaderValue) -> Option<&'a [u8]> {
    let value = value.as_bytes().trim_ascii();
    if name != AUTHORIZATION {
        return Some(value);
    }
    let (scheme, token) = value.split_at(value.iter().position(u8::is_ascii_whitespace)?);
    scheme.eq_ignore_ascii_case(b"bearer").then(|| token.trim_ascii())
}

/// If a gateway appends to what the client sent, the last value is the gateway's.
fn last_text(headers: &HeaderMap, name: &HeaderName) -> Option<Arc<str>> {
    let value = headers.get_all(name).into_iter().next_back()?.as_bytes().trim_ascii();
    // Escaping, unlike replacing, keeps two names that are not UTF-8 apart.
    let text =
        str::from_utf8(value).map_or_else(|_| value.escape_ascii().to_string().into(), Arc::from);
    (!value.is_empty()).then_some(text)
}
