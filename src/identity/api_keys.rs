//! Whose API key this is: a listed tenant's, or else whoever the application says.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use http::HeaderMap;
use smallvec::{SmallVec, smallvec};
use tokio::time::Instant;

use super::credentials::credentials;
use super::lookup::TOO_MANY_LOOKUPS;
use super::{
    Claims, IdentityResolver, IdentityResult, Lookup, Rejection, Tenant, VerificationSkipped,
    Verified, VerifiedList,
};
use crate::policy::{ApiKeyId, Caller, Policy, Subject};

impl IdentityResolver {
    /// Every API key in a request, verified or not.
    pub fn presented_keys(&self, headers: &HeaderMap) -> impl Iterator<Item = ApiKeyId> {
        self.api_key_headers.iter().flat_map(|name| credentials(headers, name)).map(ApiKeyId::of)
    }

    /// Adds what is known of an API key without having the key.
    pub fn describe_key(&self, id: ApiKeyId, caller: &mut Caller) {
        let names = self.known(id).unwrap_or_default();
        self.accept(caller, Verified { api_key: Some(id), names });
    }

    /// Makes sure that what is known of `key` is what its next request would find.
    pub async fn refresh_key(&self, key: &[u8]) {
        if let Some(lookup) =
            self.lookup.as_ref().filter(|_| self.listed(ApiKeyId::of(key)).is_none())
        {
            let _ = lookup.look_up_now(key).await;
        }
    }

    /// Whether this key's next request is sure to be anonymous.
    pub fn is_unknown_key(&self, id: ApiKeyId, now: Instant) -> bool {
        let is_denied = |lookup: &Arc<Lookup>| matches!(lookup.cached(id, now), Some(Err(_)));
        !self.believes_keys()
            && self.listed(id).is_none()
            && self.lookup.as_ref().is_none_or(is_denied)
    }

    /// The plans of the keys that name `subject` and need no asking about. `None` is no plan.
    pub fn current_plans(&self, subject: &Subject, now: Instant) -> BTreeSet<Option<Arc<str>>> {
        let plan = |names: Claims| names.plan.or_else(|| self.tenants.plan_of(&names.tenant?));
        if let Subject::ApiKey(id) = subject {
            let cached = || self.lookup.as_ref()?.cached(*id, now)?.ok();
            return self.listed(*id).or_else(cached).map(plan).into_iter().collect();
        }
        let names_subject = |names: &Claims| match subject {
            Subject::Tenant(name) => names.tenant.as_ref() == Some(name),
            Subject::User(name) => names.user.as_ref() == Some(name),
            Subject::ApiKey(_) | Subject::Ip(_) | Subject::Range(_) => false,
        };
        self.looked_up(now).filter(names_subject).map(plan).collect()
    }

    /// The tenants that are listed, or that the lookup has named lately.
    pub fn known_tenants(&self) -> impl Iterator<Item = Arc<str>> {
        self.tenants
            .names()
            .map(Arc::from)
            .chain(self.looked_up(Instant::now()).filter_map(|names| names.tenant))
    }

    fn looked_up(&self, now: Instant) -> impl Iterator<Item = Claims> {
        self.lookup.iter().flat_map(move |lookup| lookup.fresh_answers(now))
    }

    /// Whether only the application could say whose key this is.
    pub fn would_look_up(&self, id: ApiKeyId) -> bool {
        self.lookup.is_some() && self.known(id).is_none()
    }

    /// Whether nothing but this key can make a caller its tenant.
    pub fn is_only_credential(&self, id: ApiKeyId) -> bool {
        let has_one_key = |tenant: &Tenant| self.tenants.count_keys(&tenant.name) == 1;
        !self.sources().unlisted_tenants && self.tenants.owner_of(id).is_some_and(has_one_key)
    }

    /// With nothing to verify it against, the key that a question states is believed.
    pub fn believes_keys(&self) -> bool {
        self.has_stated_callers && !self.takes_keys()
    }

    pub(super) fn takes_keys(&self) -> bool {
        self.tenants.have_keys() || self.lookup.is_some()
    }

    pub(super) async fn check_keys(
        &self,
        keys: &[&[u8]],
        policy: &Policy,
        identified: &mut IdentityResult,
    ) {
        let client = identified.callers.first.ip;
        let check = |key| self.check_key(key, client, policy);
        // Side by side, so that more keys do not make for a longer wait.
        let answers: SmallVec<[_; 1]> = match *keys {
            [key] => smallvec![check(key).await],
            _ => Box::pin(join_all(keys.iter().copied().map(check))).await.into(),
        };

        let mut found = VerifiedList::new();
        for answer in answers {
            match (answer, &self.lookup) {
                (Ok(verified), _) => found.push(verified),
                (Err(TOO_MANY_LOOKUPS), Some(lookup)) => {
                    identified.skipped = Some(lookup.cause_of_refusal(client, policy, keys.len()));
                }
                (Err(why), _) => identified.rejection = identified.rejection.or(Some(why)),
            }
        }
        let rejection = identified.rejection.filter(|_| found.is_empty());
        identified.rejection = identified.skipped.map(VerificationSkipped::reason).or(rejection);
        self.merge(&mut identified.callers, found);
    }

    async fn check_key(
        &self,
        key: &[u8],
        client: IpAddr,
        policy: &Policy,
    ) -> Result<Verified, Rejection> {
        let id = ApiKeyId::of(key);
        let names = match (self.listed(id), &self.lookup) {
            (Some(names), _) => names,
            (None, Some(lookup)) => Box::pin(lookup.owner_of(id, key, client, policy)).await?,
            (None, None) => return Err("unknown_key"),
        };
        Ok(Verified { api_key: Some(id), names })
    }

    fn listed(&self, id: ApiKeyId) -> Option<Claims> {
        let Tenant { name, plan, billing_day } = self.tenants.owner_of(id)?;
        Some(Claims {
            tenant: Some(name.clone()),
            user: None,
            plan: plan.clone(),
            billing_day: *billing_day,
        })
    }

    fn known(&self, id: ApiKeyId) -> Option<Claims> {
        self.listed(id).or_else(|| self.lookup.as_ref()?.remembered(id))
    }
}
