//! From a request to the checks that it must pass.

use std::slice;

use smallvec::SmallVec;

use crate::algorithm::Check;
use crate::policy::{Allowance, Caller, Effect, Limit, Policy, Request};

#[derive(Debug, Default)]
pub struct Plan<'p> {
    /// Set if the request is turned away whatever the counts. There are no checks then.
    pub denial: Option<Denial<'p>>,
    /// The limit behind each of `checks`.
    pub limits: SmallVec<[&'p Limit; 2]>,
    pub checks: SmallVec<[Check<'p>; 2]>,
}

impl<'p> Plan<'p> {
    pub fn check_of(&self, limit: &Limit) -> Option<&Check<'p>> {
        self.checks.get(self.limits.iter().position(|own| own.index == limit.index)?)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Denial<'p> {
    Address,
    Limit(&'p Limit),
}

pub fn plan<'p>(policy: &'p Policy, request: &Request<'_>, caller: &Caller) -> Plan<'p> {
    let denied = |denial| Plan { denial: Some(denial), ..Plan::default() };
    if policy.deny.contains(caller.ip) {
        return denied(Denial::Address);
    }
    let mut plan = Plan::default();
    if policy.exempt.contains(caller.ip) {
        return plan;
    }
    let limits = match &policy.preflights {
        Some(preflights) if preflights.include(request, caller) => {
            slice::from_ref(&preflights.limit)
        }
        _ => &policy.limits,
    };
    for limit in limits {
        if !limit.matches.hold(request, caller, Effect::Tightens)
            || limit.except.hold(request, caller, Effect::Loosens)
        {
            continue;
        }
        let quota = match limit.allowances.of(caller) {
            Allowance::Limited(quota) => quota,
            Allowance::Unlimited => continue,
            Allowance::Deny => return denied(Denial::Limit(limit)),
        };
        for caller in limit.key.digests(&limit.matches, request, caller) {
            let (counter, on_failure) = (&limit.counter, limit.on_failure);
            plan.limits.push(limit);
            plan.checks.push(Check { counter, caller, quota, cost: 1, on_failure });
        }
    }
    plan
}
