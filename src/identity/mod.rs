//! Who is calling: the address behind trusted proxies, an API key, a token, a gateway's word.

mod address;
mod jwks;
mod jwt;
mod lookup;
mod tenants;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

pub use self::address::{Address, Proxies};
pub use self::jwks::Jwks;
pub use self::jwt::{ClaimNames, Jwt, Keys, VerifyingKey};
pub use self::lookup::Lookup;
pub use self::tenants::{Tenant, Tenants};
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

/// What one source of identity vouches for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Names {
    tenant: Option<Arc<str>>,
    user: Option<Arc<str>>,
    plan: Option<Arc<str>>,
}

/// Why a credential earned its sender nothing, in a word or two.
pub type Rejection = &'static str;

#[derive(Debug)]
pub struct Identifier {
    pub proxies: Proxies,
    pub api_key_header: HeaderName,
    pub gateway: GatewayHeaders,
    pub tenants: Tenants,
    pub jwt: Option<Jwt>,
    pub lookup: Option<Arc<Lookup>>,
}

impl Identifier {
    /// `client` is the address from [`Proxies::client`]; `peer` is who holds the connection.
    /// A token beats the gateway, and an API key beats both.
    pub async fn identify(
        &self,
        client: IpAddr,
        peer: IpAddr,
        headers: &HeaderMap,
    ) -> (Caller, Option<Rejection>) {
        let (mut caller, mut rejection) = (Caller::anonymous(client), None);
        if self.gateway.names().next().is_some() && self.proxies.trusted.contains(peer) {
            let said = |name: &Option<HeaderName>| last_text(headers, name.as_ref()?);
            let GatewayHeaders { tenant, user, plan } = &self.gateway;
            self.accept(
                &mut caller,
                Names { tenant: said(tenant), user: said(user), plan: said(plan) },
            );
        }
        let mut token_is_key = false;
        if let Some(jwt) = &self.jwt {
            // Here and for keys, every value is tried, so that a decoy hides nothing.
            for token in credentials(headers, &AUTHORIZATION) {
                match Box::pin(jwt.verify(token)).await {
                    Ok(names) => {
                        self.accept(&mut caller, names);
                        (token_is_key, rejection) = (self.api_key_header == AUTHORIZATION, None);
                        break;
                    }
                    Err(why) => rejection = Some(why),
                }
            }
        }
        if (self.tenants.have_keys() || self.lookup.is_some()) && !token_is_key {
            match self.owner_of_key(client, headers).await {
                Ok(Some((key, names))) => {
                    self.accept(&mut caller, names);
                    (caller.api_key, rejection) = (Some(key), None);
                }
                Ok(None) => {}
                Err(why) => rejection = rejection.or(Some(why)),
            }
        }
        (caller, rejection)
    }

    /// Keeps what has been learnt from endpoints that a reload has left as they were.
    pub fn inherit(&mut self, old: &Self) {
        if let Some((new, old)) = self.lookup.as_mut().zip(old.lookup.as_ref()) {
            Lookup::inherit(new, old);
        }
        if let Some((new, old)) = self.jwt.as_ref().zip(old.jwt.as_ref()) {
            new.inherit(old);
        }
    }

    /// Every API key in a request, verified or not.
    pub fn presented_keys(&self, headers: &HeaderMap) -> impl Iterator<Item = ApiKeyId> {
        credentials(headers, &self.api_key_header).map(ApiKeyId::of)
    }

    /// Adds what is known of an API key without having the key.
    pub fn describe_key(&self, id: ApiKeyId, caller: &mut Caller) {
        self.accept(caller, self.known(id).unwrap_or_default());
        caller.api_key = Some(id);
    }

    /// Whether only the application could say whose key this is.
    pub fn would_look_up(&self, id: ApiKeyId) -> bool {
        self.lookup.is_some() && self.known(id).is_none()
    }

    pub fn names_tenants(&self) -> bool {
        let claimed = self.jwt.as_ref().is_some_and(|jwt| jwt.claims().tenant.is_some());
        claimed
            || self.gateway.tenant.is_some()
            || self.lookup.is_some()
            || self.tenants.have_keys()
    }

    pub fn names_users(&self) -> bool {
        let claimed = self.jwt.as_ref().is_some_and(|jwt| jwt.claims().user.is_some());
        claimed || self.gateway.user.is_some() || self.lookup.is_some()
    }

    fn known(&self, id: ApiKeyId) -> Option<Names> {
        self.listed(id).or_else(|| self.lookup.as_ref()?.remembered(id))
    }

    fn accept(&self, caller: &mut Caller, names: Names) {
        // A plan goes with its tenant, or two credentials could be mixed into a better one.
        if names.tenant.is_some() && caller.tenant.is_some() && names.tenant != caller.tenant {
            caller.plan = None;
        }
        let listed = || self.tenants.plan_of(names.tenant.as_deref()?);
        caller.plan = names.plan.or_else(listed).or(caller.plan.take());
        caller.tenant = names.tenant.or(caller.tenant.take());
        caller.user = names.user.or(caller.user.take());
    }

    async fn owner_of_key(
        &self,
        client: IpAddr,
        headers: &HeaderMap,
    ) -> Result<Option<(ApiKeyId, Names)>, Rejection> {
        let listed = |id| Some((id, self.listed(id)?));
        if let Some(found) = self.presented_keys(headers).find_map(listed) {
            return Ok(Some(found));
        }
        let mut answer = Ok(None);
        for key in credentials(headers, &self.api_key_header) {
            let Some(lookup) = &self.lookup else { return Err("unknown_key") };
            let id = ApiKeyId::of(key);
            answer =
                Box::pin(lookup.owner_of(id, key, client)).await.map(|names| Some((id, names)));
            if answer.is_ok() {
                break;
            }
        }
        answer
    }

    fn listed(&self, id: ApiKeyId) -> Option<Names> {
        let Tenant { name, plan } = self.tenants.owner_of(id)?;
        Some(Names { tenant: Some(name.clone()), user: None, plan: plan.clone() })
    }
}

/// The credentials in a header: Bearer tokens in `Authorization`, or else whole values.
fn credentials<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let bearer = name == AUTHORIZATION;
    let credential = move |value: &'a HeaderValue| {
        let value = value.as_bytes().trim_ascii();
        if !bearer {
            return Some(value);
        }
        let (scheme, token) = value.split_at(value.iter().position(u8::is_ascii_whitespace)?);
        scheme.eq_ignore_ascii_case(b"bearer").then(|| token.trim_ascii())
    };
    headers.get_all(name).into_iter().filter_map(credential).filter(|it| !it.is_empty())
}

/// If a gateway appends to what the client sent, the last value is the gateway's.
fn last_text(headers: &HeaderMap, name: &HeaderName) -> Option<Arc<str>> {
    let value = headers.get_all(name).into_iter().next_back()?.as_bytes().trim_ascii();
    // Escaping, unlike replacing, keeps two names that are not UTF-8 apart.
    let text =
        str::from_utf8(value).map_or_else(|_| value.escape_ascii().to_string().into(), Arc::from);
    (!value.is_empty()).then_some(text)
}

/// A name in JSON, where ids are often numbers.
fn json_name(value: &Value) -> Option<Arc<str>> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.as_str().into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}
