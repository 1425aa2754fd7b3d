//! A request's charges, from when they are made until their costs are final.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Charge, Charges, MemoryStore, StoreHandle};
use crate::algorithm::{CheckResult, LimitStatus, Timestamp};

/// Dropping it frees the slots, and leaves each cost that was not settled as it was charged.
#[derive(Default)]
pub struct Reservation {
    charges: Charges,
    /// `None` if there is nothing to settle, or the caller settles by a clock of its own.
    store: Option<StoreHandle>,
}

impl Reservation {
    /// Charges nothing. The results stay `Skipped`.
    pub fn new(charges: Charges) -> Self {
        Self { charges, store: None }
    }

    /// What Redis has not answered by the `deadline` is decided as in an outage.
    pub async fn charge(&mut self, store: &StoreHandle, deadline: Option<Instant>) {
        store.charge(&mut self.charges, deadline).await;
        self.store = self.is_open().then(|| store.clone());
    }

    /// Gives each charge the result that it would have, and spends nothing.
    pub async fn peek(&mut self, store: &StoreHandle, deadline: Option<Instant>) {
        let peek = async |charge: &mut Charge| {
            charge.result = store.peek_or_fall_back(&charge.check, deadline).await;
        };
        join_all(self.charges.iter_mut().map(peek)).await;
    }

    /// Spends `cost`, or else each charge's own, even into debt. The results say what is left.
    pub async fn record(
        &mut self,
        store: &StoreHandle,
        cost: Option<u64>,
        deadline: Option<Instant>,
    ) {
        for Charge { check, .. } in &self.charges {
            store.add(check, cost.unwrap_or(check.cost));
        }
        self.peek(store, deadline).await;
        for charge in &mut self.charges {
            charge.check.cost = cost.unwrap_or(charge.check.cost);
            charge.result = charge.result.status().map_or(CheckResult::Skipped, |status| {
                CheckResult::Counted(LimitStatus { wait: None, delay: Duration::ZERO, ..status })
            });
        }
    }

    /// Gives everything back, and makes a refusal of the charge that had to wait for `delay`.
    pub fn refuse_queued(&mut self, delay: Duration) -> Option<&Charge> {
        self.cancel();
        self.charges.iter_mut().find_map(|charge| {
            let status = charge.result.status().filter(|status| status.delay == delay)?;
            let refusal = LimitStatus { wait: Some(delay), remaining: 0, ..status };
            charge.check.enforced.then(|| {
                charge.result = CheckResult::Counted(refusal);
                &*charge
            })
        })
    }

    /// For a replay, which then settles the charges in `memory` itself.
    pub fn charge_at(&mut self, memory: &MemoryStore, now: Timestamp) {
        memory.charge_request(&mut self.charges, now);
    }

    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    pub fn is_open(&self) -> bool {
        self.charges.iter().any(Charge::is_open)
    }

    /// Makes final each open charge for which `final_cost` gives a cost.
    pub fn settle(&mut self, mut final_cost: impl FnMut(&Charge) -> Option<u64>) {
        let Some(store) = &self.store else { return };
        for charge in self.charges.iter_mut().filter(|charge| charge.is_open()) {
            if let Some(cost) = final_cost(charge) {
                store.settle(charge, cost);
            }
        }
    }

    /// The request is on its way, so the charges that its response cannot change are final.
    pub fn confirm(&mut self) {
        self.settle(|charge| (!charge.check.settles).then_some(charge.check.cost));
    }

    /// Gives everything back, for a request that Tidegate could not serve.
    pub fn cancel(&mut self) {
        self.settle(|_| Some(0));
    }

    /// Moves the charges into a reservation that can outlive this one, which keeps their results.
    pub fn take_open(&mut self) -> Self {
        Self { charges: self.charges.clone(), store: self.store.take() }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.settle(|charge| Some(charge.default_cost()));
    }
}
