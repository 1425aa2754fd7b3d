//! One limit, and the numbers that it has for each kind of caller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::{Caller, Costs, KeyPart, KeySpec, MatchMode, Matcher, Matchers, Request};
use crate::algorithm::{
    Adaptive, Algorithm, Calendar, CallerKey, Check, LimitId, OnFailure, Quota, Scope,
};
use crate::body::FieldName;
use crate::llm::{self, Unit};

#[derive(Debug)]
pub struct Limit {
    /// The position in [`Policy::all_limits`](super::Policy::all_limits).
    pub index: usize,
    pub id: Arc<LimitId>,
    pub algorithm: Algorithm,
    pub unit: Unit,
    pub key: KeySpec,
    /// See [`Self::find_body_fields`].
    pub body_fields: Vec<FieldName>,
    pub matches: Matchers,
    pub except: Matchers,
    /// The limits that name this one in `replaces`, by index.
    pub replaced_by: Vec<usize>,
    pub allowances: Allowances,
    pub costs: Costs,
    pub ban: Option<Duration>,
    pub reserve: Option<Reserve>,
    pub adaptive: Option<Adaptive>,
    /// With the time zone. A caller may add a billing day.
    pub calendar: Calendar,
    pub tracking: Option<Arc<Tracking>>,
    pub mode: Mode,
    /// The status of a refusal.
    pub status: StatusCode,
    pub scope: Scope,
    pub on_failure: OnFailure,
}

impl Limit {
    pub fn name(&self) -> &str {
        self.id.name()
    }

    pub fn is_enforced(&self) -> bool {
        self.mode == Mode::Enforce
    }

    /// `quota` with the windows that this caller has.
    pub fn on_calendar(&self, quota: Quota, caller: &Caller) -> Quota {
        let counts_tenants = || self.key.parts().contains(&KeyPart::Tenant);
        match caller.billing_day.filter(|_| quota.rate().is_monthly() && counts_tenants()) {
            Some(day) => quota.on_calendar(self.calendar.starting_on(day)),
            None => quota.on_calendar(self.calendar),
        }
    }

    pub fn is_recorded(&self) -> bool {
        self.tracking.as_ref().is_some_and(|tracking| tracking.record)
    }

    pub fn reads_body(&self) -> bool {
        !self.body_fields.is_empty()
    }

    /// Whether it could apply to this request with some body.
    pub fn may_apply(&self, request: &Request<'_>, caller: &Caller) -> bool {
        let excepts = |matcher: &Matcher| {
            matcher.body.is_empty()
                && matcher.holds_for_head(request, caller, MatchMode::AllVariants)
        };
        let matches =
            |matcher: &Matcher| matcher.holds_for_head(request, caller, MatchMode::AnyVariant);
        self.matches.0.iter().any(matches) && !self.except.0.iter().any(excepts)
    }

    /// Those of `match`, `except`, `costs` and `reserve`.
    pub fn matchers(&self) -> impl Iterator<Item = &Matcher> {
        let costed = self.costs.special.iter().map(|(requests, _)| requests);
        let others = costed.chain(self.reserve.as_ref().map(|reserve| &reserve.matches));
        [&self.matches, &self.except].into_iter().chain(others).flat_map(|matchers| &matchers.0)
    }

    /// The fields that its key, its matchers and its unit need.
    pub fn find_body_fields(&self) -> Vec<FieldName> {
        let in_key = self.key.parts().iter().filter_map(|part| match part {
            KeyPart::Body(name) => Some(name),
            _ => None,
        });
        let matched = self.matchers().flat_map(|matcher| &matcher.body).map(|(name, _)| name);
        let for_unit = self.unit.is_metered().then(|| &llm::FIELDS.model);
        in_key.chain(matched).chain(for_unit).cloned().collect()
    }

    /// Numbers that are set at run time may be smaller than the cost, which then takes all there
    /// is.
    pub fn check(&self, caller: CallerKey, quota: Quota, cost: u64, reserved: u64) -> Check {
        let cost = cost.min(quota.capacity());
        Check {
            limit: self.id.clone(),
            caller,
            quota,
            cost,
            reserved: reserved.min(quota.capacity() - cost),
            ban: self.ban,
            enforced: self.is_enforced(),
            settles: self.algorithm == Algorithm::Concurrency
                || self.costs.depend_on_response()
                || self.unit.is_metered(),
            breadth: self.key.breadth(),
            scope: self.scope,
            on_failure: self.on_failure,
            largest_cost: if self.scope == Scope::Partitioned {
                self.costs.max().max(cost)
            } else {
                cost
            },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    /// Decides, logs and counts. The client sees nothing.
    Shadow,
    /// Also warns the client.
    Soft,
}

/// What is done with a verified caller's final charges, besides counting them.
#[derive(Debug)]
pub struct Tracking {
    pub limit: Arc<str>,
    pub record: bool,
    /// Shares of the capacity, in ascending order.
    pub notify_at: Vec<f64>,
}

/// The last part of the capacity, which only some requests may use.
#[derive(Debug)]
pub struct Reserve {
    pub share: f64,
    pub matches: Matchers,
}

impl Reserve {
    pub fn units(&self, quota: Quota) -> u64 {
        (quota.capacity() as f64 * self.share).round() as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Limited(Quota),
    Unlimited,
    Deny,
}

#[derive(Debug)]
pub struct Allowances {
    pub own: Allowance,
    pub plans: BTreeMap<String, Allowance>,
    pub tenants: BTreeMap<String, Allowance>,
}

/// Where a caller's numbers come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaSource {
    Override,
    Tenant,
    Plan,
    Default,
}

impl Allowances {
    /// The tenant's beats the plan's, which beats the limit's own.
    pub fn of(&self, caller: &Caller) -> (Allowance, QuotaSource) {
        let tenant = || Some((*self.tenants.get(caller.tenant.as_deref()?)?, QuotaSource::Tenant));
        let plan = || Some((*self.plans.get(caller.plan.as_deref()?)?, QuotaSource::Plan));
        tenant().or_else(plan).unwrap_or((self.own, QuotaSource::Default))
    }

    pub fn quotas(&self) -> impl Iterator<Item = Quota> {
        let all = [&self.own].into_iter().chain(self.plans.values()).chain(self.tenants.values());
        all.filter_map(|allowance| allowance.quota())
    }
}

impl Allowance {
    pub fn quota(self) -> Option<Quota> {
        match self {
            Self::Limited(quota) => Some(quota),
            Self::Unlimited | Self::Deny => None,
        }
    }
}
