//! What to charge a request whose credentials name several callers.

use super::select::{Uncounted, select};
use super::{Denial, RuntimeOverrides, Selection};
use crate::algorithm::Quota;
use crate::policy::{Callers, Limit, Policy, Request};
use crate::store::{Charge, Charges};

/// The request has to pass as each of its callers, and pays once into each of their buckets.
pub fn select_for_all<'p>(
    policy: &'p Policy,
    overrides: &RuntimeOverrides,
    request: &Request<'_>,
    callers: &Callers,
) -> Selection<'p> {
    if callers.others.is_empty() {
        return select(policy, overrides, request, &callers.first);
    }
    if let Some(denied_caller) = callers.iter().position(|caller| overrides.blocks(caller)) {
        return Selection { denied_caller, ..Selection::denied(Denial::Caller) };
    }

    let mut all = Selection::default();
    for (nth, caller) in callers.iter().enumerate() {
        let own = select(policy, overrides, request, caller);
        if own.denial.is_some() {
            return Selection { denied_caller: nth, ..own };
        }
        all.is_metered |= own.is_metered;
        all.uncounted.extend(own.uncounted.into_iter().map(|own| Uncounted { caller: nth, ..own }));
        for mut charge in own.charges {
            charge.caller = nth;
            add(&mut all.charges, policy.limit_at(charge.limit), charge);
        }
        for limit in own.would_deny {
            if all.would_deny.is_empty() {
                all.denied_caller = nth;
            }
            if !all.would_deny.iter().any(|other| other.index == limit.index) {
                all.would_deny.push(limit);
            }
        }
    }
    all
}

/// A bucket that two callers share is charged once, on the stricter of their terms.
fn add(charges: &mut Charges, limit: &Limit, new: Charge) {
    let Some(old) = charges.iter_mut().find(|old| old.check.key() == new.check.key()) else {
        return charges.push(new);
    };
    let cost = old.check.cost.max(new.check.cost);
    let reserves = old.check.reserved > 0 || new.check.reserved > 0;
    let mut quota = old.check.quota;
    if quota_order(new.check.quota) < quota_order(quota) {
        (quota, old.caller) = (new.check.quota, new.caller);
    }
    let reserve = limit.reserve.as_ref().filter(|_| reserves);
    let reserved = reserve.map_or(0, |reserve| reserve.units(quota));
    old.check = limit.check(new.check.caller, quota, cost, reserved);
}

/// Units a second, and then units at once.
fn quota_order(quota: Quota) -> (f64, u64) {
    (quota.rate().per_second(), quota.capacity())
}
