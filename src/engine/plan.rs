//! From a request to the checks that it must pass.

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
    for limit in &policy.limits {
        let Some(hit) = limit.matches.hit(request, caller, Effect::Tightens) else { continue };
        if limit.except.hold(request, caller, Effect::Loosens) {
            continue;
        }
        let quota = match limit.allowances.of(caller) {
            Allowance::Limited(quota) => quota,
            Allowance::Unlimited => continue,
            Allowance::Deny => return denied(Denial::Limit(limit)),
        };
        plan.limits.push(limit);
        plan.checks.push(Check {
            counter: &limit.counter,
            caller: limit.key.digest(request, caller, hit),
            quota,
            cost: 1,
            on_failure: limit.on_failure,
        });
    }
    plan
}
