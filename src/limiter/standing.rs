//! Where a caller stands with the limits that are theirs, for `inspect` and the usage path.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Serialize;

use super::Limiter;
use crate::algorithm::{Algorithm, CallerKey, Check, LimitStatus, Quota};
use crate::clock;
use crate::llm::Unit;
use crate::policy::{Caller, KeyPart, Limit, Matchers};
use crate::store::{StoreHandle, Unavailable};

#[derive(Serialize)]
pub struct Standings<'l> {
    limits: BTreeMap<&'l str, Standing>,
}

#[derive(Serialize)]
struct Standing {
    limit: u64,
    used: u64,
    remaining: u64,
    /// When all of it is back, in Unix seconds.
    reset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<Unit>,
}

/// Where a caller stands with one limit.
pub struct CallerStatus {
    /// As it would be without a ban.
    pub status: LimitStatus,
    pub ban_left: Option<Duration>,
    pub is_this_instance_only: bool,
}

impl Limiter {
    /// This spends nothing.
    pub async fn peek(
        &self,
        store: &StoreHandle,
        limit: &Limit,
        caller: CallerKey,
        quota: Quota,
    ) -> Result<CallerStatus, Unavailable> {
        // Only a ban makes a free request wait, and without it the true usage shows.
        let check = limit.check(caller, quota, limit.costs.default, 0);
        let (free, unbanned) = (Check { cost: 0, ..check.clone() }, Check { ban: None, ..check });
        let (ban, status) = tokio::try_join!(store.peek(&free), store.peek(&unbanned))?;
        Ok(CallerStatus {
            status,
            ban_left: ban.wait,
            is_this_instance_only: store.sees_this_instance_only(&unbanned),
        })
    }

    /// This spends nothing.
    pub async fn standings(
        &self,
        store: &StoreHandle,
        caller: &Caller,
    ) -> Result<Standings<'_>, Unavailable> {
        let own = self.policy.limits.iter().filter(|limit| self.is_callers_own(limit, caller));
        let standings = own.filter_map(|limit| {
            let quota = self.overrides.allowance(limit, caller).0.quota()?;
            let key = limit.key.digest_of(caller, Some(caller.ip), |_| None).ok()?;
            Some(async move {
                let found = self.peek(store, limit, key, quota).await?;
                let remaining = found.status.remaining.saturating_sub(quota.queue());
                let ban_end = found.ban_left.map(|left| clock::now() + left);
                // A billing page shows when the window ends, even if nothing has been used.
                let is_unused_window =
                    quota.algorithm() == Algorithm::FixedWindow && remaining == quota.burst();
                let reset = if is_unused_window {
                    quota.window_at(clock::now()).end
                } else {
                    found.status.reset
                };
                let standing = Standing {
                    limit: quota.burst(),
                    used: quota.burst().saturating_sub(remaining),
                    remaining: if ban_end.is_some() { 0 } else { remaining },
                    reset: reset.max(ban_end.unwrap_or_default()).unix_seconds_up(),
                    unit: Some(limit.unit).filter(|unit| unit.is_metered()),
                };
                Ok::<_, Unavailable>((limit.name(), standing))
            })
        });
        Ok(Standings { limits: try_join_all(standings).await?.into_iter().collect() })
    }

    /// Whether the limit is enforced on some request of this caller, and counts nobody else's name.
    fn is_callers_own(&self, limit: &Limit, caller: &Caller) -> bool {
        let is_name = |part: &KeyPart| *part == KeyPart::Ip || part.is_verified_identity();
        let always_hold =
            |matchers: &Matchers| matchers.0.iter().any(|own| own.always_holds_for(caller));
        let replaces = |other: &Limit| {
            other.is_enforced() && always_hold(&other.matches) && other.except.0.is_empty()
        };
        limit.is_enforced()
            && limit.key.parts().iter().all(is_name)
            && !self.policy.exempt.contains(caller.ip)
            && limit.matches.0.iter().any(|matcher| matcher.holds_for_caller(caller))
            && !always_hold(&limit.except)
            && !limit.replaced_by.iter().any(|&other| replaces(&self.policy.limits[other]))
    }
}
