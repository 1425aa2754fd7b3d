//! A request as an asker describes it, whatever the protocol.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Once;

use http::header::HOST;
use http::{HeaderMap, HeaderValue, Method};
use tokio::time::timeout_at;
use tracing::warn;

use crate::algorithm::MAX_UNITS;
use crate::identity::{
    Claims, ClientIp, IdentityResolver, IdentityResult, VerificationSkipped, api_key_value,
};
use crate::limiter::{CheckOptions, Decision, Limiter, Problem, check_path, is_valid_host};
use crate::policy::{ApiKeyId, Request};
use crate::store::StoreHandle;

/// Stands for the address in questions that have none.
const NO_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const MAX_ATTRIBUTES: usize = 100;

pub struct Question {
    /// Who holds the connection to the gateway, or is said to be the client.
    pub peer: Option<IpAddr>,
    pub method: Method,
    pub host: String,
    /// The path and the query.
    pub target: String,
    /// The client's own.
    pub headers: HeaderMap,
    /// What the asker states outright, which is believed.
    pub claims: Option<Claims>,
    pub api_key: Option<String>,
    pub attributes: Vec<(String, String)>,
    pub options: CheckOptions,
}

impl Question {
    /// A part that the asker leaves out is empty. The path is then `/`, and the others match nothing.
    pub(super) fn new(method: &[u8], host: &[u8], target: &[u8]) -> Result<Self, Problem<'static>> {
        let method = Method::from_bytes(if method.is_empty() { b"-" } else { method })
            .or(Err(Problem::bad_request("The method is not valid.")))?;
        let host = str::from_utf8(host)
            .ok()
            .filter(|host| host.is_empty() || is_valid_host(host.as_bytes()));
        let host = host.ok_or(Problem::bad_request("The request needs one valid Host."))?;
        // A backend ends the target at a fragment, as the proxy does.
        let target = match str::from_utf8(target).ok().and_then(|target| target.split('#').next()) {
            Some("") => "/",
            Some("*") if method == Method::OPTIONS => "*",
            Some(target) if target.starts_with('/') => target,
            _ => return Err(Problem::bad_request("The request target is not valid.")),
        };
        Ok(Self {
            peer: None,
            method,
            host: host.into(),
            target: target.into(),
            headers: HeaderMap::new(),
            claims: None,
            api_key: None,
            attributes: Vec::new(),
            options: CheckOptions::default(),
        })
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    pub fn validate(self) -> Result<Self, Problem<'static>> {
        if self.attributes.len() > MAX_ATTRIBUTES {
            return Err(Problem::bad_request("A question may have at most 100 attributes."));
        }
        if self.options.cost.is_some_and(|cost| cost > MAX_UNITS) {
            return Err(Problem::bad_request("The cost is too large."));
        }
        if self.api_key.as_ref().is_some_and(|key| HeaderValue::try_from(key).is_err()) {
            return Err(Problem::bad_request("The API key has control characters."));
        }
        check_path(self.path())?;
        Ok(self)
    }

    pub async fn decide<'l>(
        &mut self,
        limiter: &'l Limiter,
        store: &StoreHandle,
        asker: IpAddr,
    ) -> Decision<'l> {
        let mut identity = self.caller(&limiter.identity, asker);
        self.normalize_headers(&limiter.identity, asker);
        let unverified = identity.callers.first.clone();
        let verifying =
            limiter.identity.verify_credentials(&mut identity, &self.headers, &limiter.policy);
        match self.options.deadline {
            None => verifying.await,
            // A lookup carries on in its own task, so the client's next try finds its answer.
            Some(deadline) => {
                if timeout_at(deadline, verifying).await.is_err() {
                    identity = IdentityResult::of(unverified);
                    identity.skipped = Some(VerificationSkipped::TooSlow);
                }
            }
        }

        let decision =
            limiter.check_with_options(store, self.request(), identity, self.options).await;
        if self.peer.is_none() {
            self.warn_of_common_bucket(&decision);
        }
        decision
    }

    fn request(&self) -> Request<'_> {
        Request::new(&self.method, &self.host, &self.target, &self.headers)
            .with_attributes(&self.attributes)
    }

    fn caller(&mut self, identity: &IdentityResolver, asker: IpAddr) -> IdentityResult {
        let client = match self.peer {
            Some(peer) => identity.proxies.client(peer, &self.headers),
            None => ClientIp { ip: NO_ADDRESS, stopped_at_junk: false },
        };
        let names = self.claims.take().or_else(|| identity.named_by(asker, &self.headers));
        let mut known = identity.caller_at(client, names);
        if let Some(key) = self.api_key.as_ref().filter(|_| identity.believes_keys()) {
            known.callers.first.api_key = Some(ApiKeyId::of(key.as_bytes()));
        }
        known
    }

    /// Makes the headers what a proxy in the gateway's place would have.
    fn normalize_headers(&mut self, identity: &IdentityResolver, asker: IpAddr) {
        identity.remove_untrusted_headers(&mut self.headers, asker);
        if let Ok(host) = HeaderValue::try_from(&self.host) {
            self.headers.insert(HOST, host);
        }
        if let Some((key, name)) = self.api_key.as_ref().zip(identity.api_key_headers.first()) {
            self.headers.extend(api_key_value(name, key.as_bytes()).map(|key| (name.clone(), key)));
        }
    }

    fn warn_of_common_bucket(&self, decision: &Decision<'_>) {
        static WARNING: Once = Once::new();
        if WARNING.is_completed() {
            return;
        }
        let (request, caller) = (self.request(), &decision.identity.callers.first);
        if let Some((limit, _)) =
            decision.charges().find(|(limit, _)| limit.key.uses_address(&request, caller))
        {
            WARNING.call_once(|| {
                warn!(
                    limit = limit.name(),
                    "a question has neither this limit's key nor an address; all such share one bucket"
                );
            });
        }
    }
}
