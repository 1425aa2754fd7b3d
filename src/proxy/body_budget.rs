//! The memory that all buffered bodies share.
//!
//! A body takes only what has arrived of it. When there is no room, uploads that have been going on
//! for a while are cut off, oldest first, so that slow clients cannot keep everyone else out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// An upload is safe from eviction for this long.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct BodyBudget(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    used: usize,
    last_id: u64,
    /// The bodies that are still arriving, oldest first.
    arriving: BTreeMap<u64, Arriving>,
}

struct Arriving {
    bytes: usize,
    began: Instant,
    evicted: CancellationToken,
}

/// One body's part of the budget. Dropping it gives that back.
pub struct BudgetGuard {
    budget: BodyBudget,
    id: Option<u64>,
    /// The size of a body that has all arrived.
    complete_bytes: usize,
    pub evicted: CancellationToken,
}

impl BodyBudget {
    pub fn guard(&self) -> BudgetGuard {
        BudgetGuard {
            budget: self.clone(),
            id: None,
            complete_bytes: 0,
            evicted: CancellationToken::new(),
        }
    }
}

impl BudgetGuard {
    /// Returns whether there is room for `bytes` more within `total`.
    pub fn grow(&mut self, bytes: usize, total: usize, now: Instant) -> bool {
        let state = &mut *self.budget.0.lock();
        while state.used + bytes > total && !self.evicted.is_cancelled() {
            let oldest = state.arriving.first_entry();
            let Some(oldest) = oldest.filter(|oldest| now >= oldest.get().began + GRACE) else {
                return false;
            };
            let oldest = oldest.remove();
            oldest.evicted.cancel();
            state.used -= oldest.bytes;
        }
        if self.evicted.is_cancelled() {
            return false;
        }

        state.last_id += 1;
        let new = || Arriving { bytes: 0, began: now, evicted: self.evicted.clone() };
        let id = *self.id.get_or_insert(state.last_id);
        state.arriving.entry(id).or_insert_with(new).bytes += bytes;
        state.used += bytes;
        true
    }

    /// No more of the body will be buffered, so it can no longer be evicted.
    pub fn complete(&mut self) {
        if let Some(own) = self.id.take().and_then(|id| self.budget.0.lock().arriving.remove(&id)) {
            self.complete_bytes = own.bytes;
        }
    }
}

impl Drop for BudgetGuard {
    fn drop(&mut self) {
        self.complete();
        self.budget.0.lock().used -= self.complete_bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_upload_makes_way_and_a_new_or_complete_one_does_not() {
        let (budget, start) = (BodyBudget::default(), Instant::now());
        let [mut complete, mut slow, mut new] = [(); 3].map(|()| budget.guard());
        assert!(complete.grow(30, 100, start) && slow.grow(70, 100, start));
        complete.complete();
        assert!(!new.grow(1, 100, start + GRACE / 2) && !slow.evicted.is_cancelled());

        assert!(new.grow(70, 100, start + GRACE) && slow.evicted.is_cancelled());
        assert!(!slow.grow(0, 100, start + GRACE) && !new.grow(1, 100, start + GRACE));
        drop((complete, slow, new));
        assert_eq!(budget.0.lock().used, 0);
    }
}
