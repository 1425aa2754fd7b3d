//! All that the limiter found out about one request.

use std::sync::Arc;
use std::time::Duration;

use super::Verdict;
use super::select::Uncounted;
use super::tracking::{PendingUsage, TrackedCharge, Tracker};
use crate::clock;
use crate::identity::IdentityResult;
use crate::policy::{Limit, Policy};
use crate::store::{Charge, Reservation};

pub struct Decision<'p> {
    pub verdict: Verdict<'p>,
    pub identity: IdentityResult,
    /// Has every charge, even of a refused request. Dropping it frees the request's slots.
    pub reservation: Reservation,
    /// Limits that would deny the request, were they enforced.
    pub would_deny: Vec<&'p Limit>,
    /// Which of the callers a denial, or else the first of `would_deny`, is about.
    pub denied_caller: usize,
    /// Whether a limit on tokens or money applies, even with no numbers for this caller.
    pub is_metered: bool,
    pub store_time: Duration,
    pub(super) uncounted: Vec<Uncounted>,
    pub(super) pending_usage: Option<Box<PendingUsage>>,
    pub(super) policy: &'p Policy,
}

impl<'p> Decision<'p> {
    /// Each with its limit. A limit can have several.
    pub fn charges(&self) -> impl Iterator<Item = (&'p Limit, &Charge)> {
        self.reservation.charges().iter().map(|charge| (self.policy.limit_at(charge.limit), charge))
    }

    /// The request is on its way, so the charges that its response cannot change are final.
    pub fn confirm(&mut self) {
        self.reservation.confirm();
        if let Some(pending) = &mut self.pending_usage {
            pending.settle(|charge| (!charge.settles).then_some(charge.cost));
        }
    }

    /// Gives everything back, for a request that Tidegate could not serve.
    pub fn cancel(&mut self) {
        self.reservation.cancel();
        self.pending_usage.iter_mut().for_each(|pending| pending.cancel());
    }

    /// Whether the upstream may state a cost in a trailer.
    pub fn has_cost_header(&self) -> bool {
        let uncounted = self.uncounted.iter().map(|own| self.policy.limit_at(own.limit));
        self.charges()
            .map(|(limit, _)| limit)
            .chain(uncounted)
            .any(|limit| limit.costs.header.is_some())
    }

    /// For when the verdict is final. Starts to follow the limits with `record` or `notify_at`.
    pub(super) fn track(&mut self, tracker: &Arc<Tracker>) {
        let (now, callers) = (clock::now(), &self.identity.callers);
        let is_admitted = matches!(self.verdict, Verdict::Admit { .. });
        let counted = self.charges().filter_map(|(limit, charge)| {
            let is_tracked = is_admitted || (limit.is_enforced() && charge.result.refuses());
            let caller = is_tracked.then(|| callers.nth(charge.caller))?;
            Some(
                TrackedCharge::new(limit, caller, charge.default_cost(), now)?
                    .with_window(charge, is_admitted),
            )
        });
        if !is_admitted {
            return counted.for_each(|charge| tracker.refused(charge));
        }

        let uncounted = self.uncounted.iter().filter_map(|own| {
            TrackedCharge::new(
                self.policy.limit_at(own.limit),
                callers.nth(own.caller),
                own.cost,
                now,
            )
        });
        let mut pending = None;
        for charge in counted.chain(uncounted) {
            pending.get_or_insert_with(|| Box::new(PendingUsage::new(tracker.clone()))).add(charge);
        }
        self.pending_usage = pending;
    }

    /// The shadow and soft limits that would have refused.
    pub fn shadow_denials(&self) -> impl Iterator<Item = &'p Limit> {
        let mut limits = Vec::new();
        let refusing = self
            .charges()
            .filter(|(limit, charge)| !limit.is_enforced() && charge.result.refuses());
        for limit in refusing.map(|(limit, _)| limit).chain(self.would_deny.iter().copied()) {
            // A limit can have several charges.
            if let Err(place) = limits.binary_search_by_key(&limit.index, |own: &&Limit| own.index)
            {
                limits.insert(place, limit);
            }
        }
        limits.into_iter()
    }
}
