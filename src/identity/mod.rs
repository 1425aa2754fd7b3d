//! Who is calling: the address behind trusted proxies, an API key, a token, a gateway's word.

mod address;
mod api_keys;
mod credentials;
mod gateway;
mod jwks;
mod jwt;
mod lookup;
mod names;
mod pace;
mod sources;
mod tenants;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};

pub use self::address::{Address, Proxies};
use self::credentials::credentials;
pub use self::gateway::GatewayHeaders;
pub use self::jwks::Jwks;
pub use self::jwt::{ClaimNames, Jwt, Keys, VerifyingKey};
pub use self::lookup::Lookup;
use self::names::{Names, json_name};
pub use self::sources::Sources;
pub use self::tenants::{Tenant, Tenants};
use crate::policy::Caller;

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
        if !self.gateway.is_empty() && self.proxies.trusted.contains(peer) {
            self.accept(&mut caller, self.gateway.read(headers));
        }

        let mut token_is_key = false;
        if let Some(jwt) = &self.jwt {
            // Here and for keys, every value is tried, so that a decoy hides nothing.
            for token in credentials(headers, &AUTHORIZATION) {
                match Box::pin(jwt.verify(token)).await {
                    Ok(names) => {
                        self.accept(&mut caller, names);
                        token_is_key = self.api_key_header == AUTHORIZATION;
                        rejection = None;
                        break;
                    }
                    Err(why) => rejection = Some(why),
                }
            }
        }

        if self.takes_keys() && !token_is_key {
            match self.owner_of_key(client, headers).await {
                Ok(Some((key, names))) => {
                    self.accept(&mut caller, names);
                    caller.api_key = Some(key);
                    rejection = None;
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
}
