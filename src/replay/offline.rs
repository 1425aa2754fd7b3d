//! The limiter with a store of its own, on a clock that is passed in.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::algorithm::{Check, Timestamp};
use crate::identity::IdentityResult;
use crate::limiter::{Decision, Limiter};
use crate::policy::{Limit, Request};
use crate::store::MemoryStore;

pub struct OfflineLimiter<'p> {
    pub limiter: &'p Limiter,
    memory: MemoryStore,
    /// Slots, by when their requests end.
    in_flight: BTreeMap<Timestamp, Vec<Check>>,
}

impl<'p> OfflineLimiter<'p> {
    pub fn new(limiter: &'p Limiter) -> Self {
        Self { limiter, memory: MemoryStore::new(usize::MAX), in_flight: BTreeMap::new() }
    }

    /// Decides a request, holds its slots for `duration`, and settles its other charges at once.
    /// `final_cost` is `None` where the response leaves a charge as it was.
    pub fn decide(
        &mut self,
        request: &Request<'_>,
        identity: IdentityResult,
        (now, duration): (Timestamp, Duration),
        final_cost: impl Fn(&Limit) -> Option<u64>,
    ) -> Decision<'p> {
        while let Some(ended) = self.in_flight.first_entry().filter(|slots| *slots.key() <= now) {
            for check in ended.remove() {
                self.memory.settle(&check, now, 0, now);
            }
        }

        let decision = self.limiter.check_at(&self.memory, request, identity, now);
        for (limit, charge) in decision.charges().filter(|(_, charge)| charge.is_open()) {
            if charge.check.is_slot() {
                self.in_flight.entry(now + duration).or_default().push(charge.check.clone());
            } else if let Some(cost) = final_cost(limit) {
                self.memory.settle(&charge.check, charge.reset(), cost, now);
            }
        }
        decision
    }
}
