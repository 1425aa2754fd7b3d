//! What the admin API can learn about API keys without a request.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::{Claims, IdentityResolver, Lookup, Tenant, Verified};
use crate::policy::{ApiKeyId, Caller, Subject};

impl IdentityResolver {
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
        !self.capabilities().unlisted_tenants && self.tenants.owner_of(id).is_some_and(has_one_key)
    }

    fn known(&self, id: ApiKeyId) -> Option<Claims> {
        self.listed(id).or_else(|| self.lookup.as_ref()?.remembered(id))
    }
}
