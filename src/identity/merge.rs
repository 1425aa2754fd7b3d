//! Puts verified credentials together: one caller where they agree, several where they do not.

use std::sync::Arc;

use super::{IdentityResolver, Verified, VerifiedList};
use crate::policy::{Caller, Callers};

impl Verified {
    fn agrees_with(&self, caller: &Caller) -> bool {
        let agree =
            |a: &Option<Arc<str>>, b: &Option<Arc<str>>| a.is_none() || b.is_none() || a == b;
        agree(&self.names.tenant, &caller.tenant) && agree(&self.names.user, &caller.user)
    }
}

impl IdentityResolver {
    /// Adds one source's credentials to what the sources before it have said.
    pub(super) fn merge(&self, callers: &mut Callers, found: VerifiedList) {
        match &found[..] {
            [] => {}
            [only] if callers.others.is_empty() && only.agrees_with(&callers.first) => {
                for only in found {
                    self.accept(&mut callers.first, only);
                }
            }
            several => self.split(callers, several),
        }
    }

    /// A credential completes every caller that it agrees with, so that the order of the headers
    /// cannot choose which buckets are charged.
    fn split(&self, callers: &mut Callers, found: &[Verified]) {
        let mut all = Vec::new();
        for credential in found {
            let mut agreeing: Vec<_> =
                callers.iter().filter(|caller| credential.agrees_with(caller)).cloned().collect();
            if agreeing.is_empty() {
                agreeing.push(Caller::anonymous(callers.first.ip));
            }
            for mut caller in agreeing {
                self.accept(&mut caller, credential.clone());
                if !all.contains(&caller) {
                    all.push(caller);
                }
            }
        }
        let stands_alone =
            |caller: &&Caller| !found.iter().any(|credential| credential.agrees_with(caller));
        all.extend(callers.iter().filter(stands_alone).cloned());

        let mut all = all.into_iter();
        if let Some(first) = all.next() {
            *callers = Callers { first, others: all.collect() };
        }
    }

    pub(super) fn accept(&self, caller: &mut Caller, Verified { api_key, names }: Verified) {
        // A plan and a billing day go with their tenant.
        if names.tenant.is_some() && caller.tenant.is_some() && names.tenant != caller.tenant {
            (caller.plan, caller.billing_day) = (None, None);
        }
        let listed = || self.tenants.plan_of(names.tenant.as_deref()?);
        caller.plan = names.plan.or_else(listed).or(caller.plan.take());
        // A listed key's claims have its tenant's day already, which spares a look-up.
        let is_listed_key = api_key.is_some() && self.lookup.is_none();
        let listed =
            || self.tenants.billing_day_of(names.tenant.as_deref().filter(|_| !is_listed_key)?);
        caller.billing_day = names.billing_day.or_else(listed).or(caller.billing_day);
        caller.tenant = names.tenant.or(caller.tenant.take());
        caller.user = names.user.or(caller.user.take());
        caller.api_key = api_key.or(caller.api_key);
    }
}
