//! Whose API key this is: a listed tenant's, or else whoever the application says.

use std::net::IpAddr;

use futures_util::future::join_all;
use http::HeaderMap;
use smallvec::{SmallVec, smallvec};

use super::credentials::credentials;
use super::lookup::TOO_MANY_LOOKUPS;
use super::{
    Claims, IdentityResolver, IdentityResult, Rejection, Tenant, VerificationSkipped, Verified,
    VerifiedList,
};
use crate::policy::{ApiKeyId, Policy};

impl IdentityResolver {
    /// Every API key in a request, verified or not.
    pub fn presented_keys(&self, headers: &HeaderMap) -> impl Iterator<Item = ApiKeyId> {
        self.api_key_headers.iter().flat_map(|name| credentials(headers, name)).map(ApiKeyId::of)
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

    pub(super) fn listed(&self, id: ApiKeyId) -> Option<Claims> {
        let Tenant { name, plan, billing_day } = self.tenants.owner_of(id)?;
        Some(Claims {
            tenant: Some(name.clone()),
            user: None,
            plan: plan.clone(),
            billing_day: *billing_day,
        })
    }
}
