//! Who is calling: the address behind trusted proxies, an API key, a token, a gateway's word.

mod api_keys;
mod capabilities;
mod claims;
mod client_ip;
mod credentials;
mod forwarding_headers;
mod header_text;
mod health;
mod jwks;
mod jwt;
mod key_queries;
mod lookup;
mod lookup_limits;
mod merge;
mod request_id;
mod result;
mod saved_answers;
mod tenants;
mod trusted_headers;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};
use smallvec::SmallVec;

pub use self::capabilities::Capabilities;
pub use self::claims::{Claims, json_name};
use self::claims::{Verified, VerifiedList};
pub use self::client_ip::{ClientIp, TrustedProxies, parse_node};
pub use self::credentials::api_key_value;
pub use self::credentials::credentials;
pub use self::header_text::header_text;
pub use self::jwks::{Jwks, VerifyingKey};
pub use self::jwt::{ClaimNames, Jwt, Keys};
pub use self::lookup::Lookup;
pub use self::request_id::request_id;
pub use self::result::{IdentityResult, Rejection, VerificationSkipped};
pub use self::tenants::{Tenant, Tenants};
pub use self::trusted_headers::GatewayHeaders;
use crate::policy::{Caller, Policy};

/// Each one can cost a signature check or a lookup, and a bucket on every limit.
const MAX_CREDENTIALS: usize = 4;

/// The credentials in one header: enough of them to tell whether there are too many.
type Credentials<'h> = SmallVec<[&'h [u8]; MAX_CREDENTIALS + 1]>;

pub struct IdentityResolver {
    pub proxies: TrustedProxies,
    /// At least one.
    pub api_key_headers: Vec<HeaderName>,
    pub gateway: GatewayHeaders,
    pub tenants: Tenants,
    pub jwt: Option<Jwt>,
    pub lookup: Option<Arc<Lookup>>,
    /// Whether a question to the decision service can name any caller.
    pub has_stated_callers: bool,
}

impl IdentityResolver {
    /// `peer` is who holds the connection.
    pub async fn identify(
        &self,
        peer: IpAddr,
        headers: &HeaderMap,
        policy: &Policy,
    ) -> IdentityResult {
        let mut identified =
            self.caller_at(self.proxies.client(peer, headers), self.named_by(peer, headers));
        if self.jwt.is_some() || self.takes_keys() {
            self.verify_credentials(&mut identified, headers, policy).await;
        }
        identified
    }

    /// What the identity headers say, if `peer` may say it.
    pub fn named_by(&self, peer: IpAddr, headers: &HeaderMap) -> Option<Claims> {
        (!self.gateway.is_empty() && self.proxies.trusted.contains(peer))
            .then(|| self.gateway.read(headers))
    }

    /// A caller before any credential is looked at. `names` are believed.
    pub fn caller_at(&self, client: ClientIp, names: Option<Claims>) -> IdentityResult {
        let mut identified = IdentityResult::of(Caller::anonymous(client.ip));
        identified.has_invalid_address = client.stopped_at_junk;
        if let Some(names) = names {
            self.accept(&mut identified.callers.first, Verified { api_key: None, names });
        }
        identified
    }

    /// Every credential is checked, since the upstream may go by any of them.
    pub async fn verify_credentials(
        &self,
        identified: &mut IdentityResult,
        headers: &HeaderMap,
        policy: &Policy,
    ) {
        let (mut tokens, mut keys) = (Credentials::new(), Credentials::new());
        if self.jwt.is_some() {
            tokens.extend(credentials(headers, &AUTHORIZATION).take(MAX_CREDENTIALS + 1));
        }
        if self.takes_keys() {
            for name in &self.api_key_headers {
                keys.extend(credentials(headers, name).take(MAX_CREDENTIALS + 1));
            }
        }
        let one_header = !tokens.is_empty() && self.api_key_headers.contains(&AUTHORIZATION);
        if keys.len() + if one_header { 0 } else { tokens.len() } > MAX_CREDENTIALS
            || tokens.len() > MAX_CREDENTIALS
        {
            let why = VerificationSkipped::TooManyCredentials;
            (identified.rejection, identified.skipped) = (Some(why.reason()), Some(why));
            return;
        }

        if let Some(jwt) = &self.jwt {
            let mut found = VerifiedList::new();
            for token in tokens {
                match Box::pin(jwt.verify(token)).await {
                    Ok(names) => {
                        found.push(Verified { api_key: None, names });
                        keys.retain(|key| !one_header || *key != token);
                    }
                    Err(why) => identified.rejection = Some(why),
                }
            }
            identified.rejection.take_if(|_| !found.is_empty());
            self.merge(&mut identified.callers, found);
        }
        if !keys.is_empty() {
            self.check_keys(&keys, policy, identified).await;
        }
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
}
