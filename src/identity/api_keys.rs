//! Whose API key this is: a listed tenant's, or else whoever the application says.

use std::net::IpAddr;

use http::HeaderMap;

use super::credentials::credentials;
use super::{Identifier, Names, Rejection, Tenant};
use crate::policy::{ApiKeyId, Caller};

impl Identifier {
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

    pub(super) fn takes_keys(&self) -> bool {
        self.tenants.have_keys() || self.lookup.is_some()
    }

    pub(super) async fn owner_of_key(
        &self,
        client: IpAddr,
        headers: &HeaderMap,
    ) -> Result<Option<(ApiKeyId, Names)>, Rejection> {
        let listed = |id| Some((id, self.listed(id)?));
        if let Some(found) = self.presented_keys(headers).find_map(listed) {
            return Ok(Some(found));
        }

        let mut rejection = None;
        for key in credentials(headers, &self.api_key_header) {
            let Some(lookup) = &self.lookup else { return Err("unknown_key") };
            let id = ApiKeyId::of(key);
            match Box::pin(lookup.owner_of(id, key, client)).await {
                Ok(names) => return Ok(Some((id, names))),
                Err(why) => rejection = Some(why),
            }
        }
        rejection.map_or(Ok(None), Err)
    }

    fn listed(&self, id: ApiKeyId) -> Option<Names> {
        let Tenant { name, plan } = self.tenants.owner_of(id)?;
        Some(Names { tenant: Some(name.clone()), user: None, plan: plan.clone() })
    }

    fn known(&self, id: ApiKeyId) -> Option<Names> {
        self.listed(id).or_else(|| self.lookup.as_ref()?.remembered(id))
    }
}
