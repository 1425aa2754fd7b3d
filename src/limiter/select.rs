//! From a request to the checks that it must pass.

use super::RuntimeOverrides;
use crate::algorithm::{Check, Quota};
use crate::identity::VerificationSkipped;
use crate::llm::{ModelCall, Unit};
use crate::policy::{Allowance, Body, Caller, Limit, MatchMode, Policy, Request};
use crate::store::{Charge, Charges};

#[derive(Debug, Default)]
pub struct Selection<'p> {
    /// Set if the request is turned away whatever the counts. There are no charges then.
    pub denial: Option<Denial<'p>>,
    pub charges: Charges,
    /// Limits that would deny the request, were they enforced.
    pub would_deny: Vec<&'p Limit>,
    /// Which of the callers `denial`, or else the first of `would_deny`, is about.
    pub denied_caller: usize,
    /// Whether a limit on tokens or money applies, even with no numbers for this caller.
    pub is_metered: bool,
    pub(super) uncounted: Vec<Uncounted>,
}

/// What a request costs on a recorded limit whose caller is "unlimited".
#[derive(Debug)]
pub(super) struct Uncounted {
    pub limit: usize,
    pub caller: usize,
    pub cost: u64,
}

impl<'p> Selection<'p> {
    pub fn denied(denial: Denial<'p>) -> Self {
        Self { denial: Some(denial), ..Self::default() }
    }

    pub fn checks_of(&self, limit: &Limit) -> impl Iterator<Item = &Check> {
        self.charges.iter().filter(|charge| charge.limit == limit.index).map(|charge| &charge.check)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Denial<'p> {
    /// By `client.deny`, or by a block.
    Caller,
    Limit(&'p Limit),
    /// The request could fall in too many of this limit's buckets.
    Ambiguous(&'p Limit),
    /// The cost that was stated for it is more than this limit ever has.
    CostAboveCapacity(&'p Limit),
    /// What this limit needs of the body cannot be known for certain.
    UnreadableBody(&'p Limit),
    /// This limit counts dollars, and the request's model has no price.
    NoPrice(&'p Limit),
    Unverified(VerificationSkipped),
}

impl<'p> Denial<'p> {
    pub fn limit(self) -> Option<&'p Limit> {
        match self {
            Self::Caller | Self::Unverified(_) => None,
            Self::Limit(limit)
            | Self::Ambiguous(limit)
            | Self::CostAboveCapacity(limit)
            | Self::UnreadableBody(limit)
            | Self::NoPrice(limit) => Some(limit),
        }
    }
}

/// What one limit has to do with a request.
#[derive(Clone, Copy, Debug)]
pub enum Applicability<'p> {
    Unmatched,
    Excepted,
    ReplacedBy(&'p Limit),
    Applies,
}

pub fn applicability<'p>(
    policy: &'p Policy,
    limit: &Limit,
    request: &Request<'_>,
    caller: &Caller,
) -> Applicability<'p> {
    if !limit.matches.hold(request, caller, MatchMode::AnyVariant) {
        return Applicability::Unmatched;
    }
    if limit.except.hold(request, caller, MatchMode::AllVariants) {
        return Applicability::Excepted;
    }

    // Being replaced loosens this limit, so the other has to apply beyond doubt.
    let replaces = |other: &&Limit| {
        other.is_enforced()
            && other.matches.hold(request, caller, MatchMode::AllVariants)
            && !other.except.hold(request, caller, MatchMode::AnyVariantWithoutSuffix)
    };
    let mut others = limit.replaced_by.iter().map(|&index| &policy.limits[index]);
    others.find(replaces).map_or(Applicability::Applies, Applicability::ReplacedBy)
}

pub fn select<'p>(
    policy: &'p Policy,
    overrides: &RuntimeOverrides,
    request: &Request<'_>,
    caller: &Caller,
) -> Selection<'p> {
    if policy.deny.contains(caller.ip) || overrides.blocks(caller) {
        return Selection::denied(Denial::Caller);
    }
    let mut selection = Selection::default();
    if policy.exempt.contains(caller.ip) {
        return selection;
    }

    for limit in policy.candidates(request, caller) {
        match selection.add(policy, overrides, limit, request, caller) {
            Ok(()) => {}
            Err(denial) if limit.is_enforced() => return Selection::denied(denial),
            Err(_) => selection.would_deny.push(limit),
        }
    }
    selection
}

impl<'p> Selection<'p> {
    /// Adds the charges of one limit, if it applies.
    fn add(
        &mut self,
        policy: &'p Policy,
        overrides: &RuntimeOverrides,
        limit: &'p Limit,
        request: &Request<'_>,
        caller: &Caller,
    ) -> Result<(), Denial<'p>> {
        let allowance = || overrides.allowance(limit, caller).0;
        if limit.reads_body() {
            if let Body::Pending = request.body {
                return Ok(());
            }
            if request.body.error_in(&limit.body_fields).is_some()
                && limit.may_apply(request, caller)
                && (allowance() != Allowance::Unlimited || limit.is_recorded())
            {
                return Err(Denial::UnreadableBody(limit));
            }
        }
        let Applicability::Applies = applicability(policy, limit, request, caller) else {
            return Ok(());
        };
        self.is_metered |= limit.unit.is_metered();
        let quota = match allowance() {
            Allowance::Limited(quota) => quota,
            Allowance::Unlimited if limit.is_recorded() => {
                let cost = match request.body.call() {
                    _ if !limit.unit.is_metered() => limit.costs.of(request, caller),
                    Some(call) => policy
                        .prices
                        .cost(limit.unit, &call.model, call.estimate)
                        .ok_or(Denial::NoPrice(limit))?,
                    None => return Ok(()),
                };
                self.uncounted.push(Uncounted { limit: limit.index, caller: 0, cost });
                return Ok(());
            }
            Allowance::Unlimited => return Ok(()),
            Allowance::Deny => return Err(Denial::Limit(limit)),
        };

        let reserve = limit.reserve.as_ref();
        let reserve = reserve
            .filter(|reserve| !reserve.matches.hold(request, caller, MatchMode::AllVariants));
        let reserved = reserve.map_or(0, |reserve| reserve.units(quota));
        let cost = match request.body.call() {
            _ if !limit.unit.is_metered() => limit.costs.of(request, caller),
            Some(call) => upfront_cost(policy, limit, call, quota).ok_or(Denial::NoPrice(limit))?,
            // A request without a body, such as one for the list of models, uses no tokens.
            None => return Ok(()),
        };
        let digests = limit.key.digests(&limit.matches, request, caller);
        for digest in digests.ok_or(Denial::Ambiguous(limit))? {
            self.charges.push(Charge::new(
                limit.check(digest, quota, cost, reserved),
                limit.index,
                0,
            ));
        }
        Ok(())
    }
}

/// What a call to a model is charged up front. `None` if that takes a price, and there is none.
fn upfront_cost(policy: &Policy, limit: &Limit, call: &ModelCall, quota: Quota) -> Option<u64> {
    let estimate = policy.prices.cost(limit.unit, &call.model, call.estimate)?;
    Some(upfront_units(limit.unit, estimate, quota))
}

/// How much of an estimate of tokens or dollars is reserved.
pub fn upfront_units(unit: Unit, estimate: u64, quota: Quota) -> u64 {
    // A cost of 0 passes even an exhausted limit, which is right only for a model whose price is 0.
    let least = u64::from(unit != Unit::Dollars || estimate > 0);
    // A cap is usually far above what is used, and must not take the whole limit.
    estimate.min(quota.capacity() / 2).max(least)
}
