//! All that the limiter found out about one request.

use std::time::Duration;

use super::Verdict;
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
    pub(super) policy: &'p Policy,
}

impl<'p> Decision<'p> {
    /// Each with its limit. A limit can have several.
    pub fn charges(&self) -> impl Iterator<Item = (&'p Limit, &Charge)> {
        self.reservation.charges().iter().map(|charge| (self.policy.limit_at(charge.limit), charge))
    }

    /// The shadow and soft limits that would have refused.
    pub fn shadow_denials(&self) -> impl Iterator<Item = &'p Limit> {
        let refusing = self
            .charges()
            .filter(|(limit, charge)| !limit.is_enforced() && charge.result.refuses());
        refusing.map(|(limit, _)| limit).chain(self.would_deny.iter().copied())
    }
}
