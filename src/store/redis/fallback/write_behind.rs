//! What this instance has admitted, or given back, that Redis has not yet been told.

use std::cmp::min_by_key;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::algorithm::{Algorithm, Calendar, CallerKey, Check, Key, ScaledCheck, Share, Timestamp};
use crate::store::MemoryStore;
use crate::store::eviction::EvictionPriority;
use crate::store::redis::{Op, Operation};
use crate::store::table::{SavedTable, Table};

/// This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
struct UnflushedUsage {
    check: Check,
    units: u64,
    /// The largest share that it was spent from. By a smaller one, part would seem to have come back.
    share: Share,
    /// That of the check's quota, which is saved without it.
    calendar: Calendar,
}

impl UnflushedUsage {
    /// What has come back to this instance's share meanwhile need not be flushed.
    fn trim(&mut self, memory: &MemoryStore, now: Timestamp) {
        let ScaledCheck { check, scale } = self.share.of(&self.check);
        // With room for anything, a debt shows too.
        let quota = check.quota.unbounded();
        let left = memory.peek(&Check { quota, ban: None, ..check.clone() }, now).remaining;
        let used = quota.capacity() - left;
        // A log records no charge as more than its capacity, so a full one may stand for more.
        let is_capped =
            quota.algorithm() == Algorithm::SlidingLog && used >= check.quota.capacity();
        let in_use = if is_capped { used } else { used.div_ceil(scale) };

        self.units = self.units.min(in_use);
    }
}

pub struct WriteBehind {
    usage: Table<Option<Box<UnflushedUsage>>>,
    /// No more than the requests that were under way when an outage began.
    refunds: Mutex<Vec<Op>>,
    is_urgent: AtomicBool,
}

impl WriteBehind {
    pub fn new(max_keys: usize) -> Self {
        Self { usage: Table::new(max_keys), refunds: Mutex::default(), is_urgent: false.into() }
    }

    /// `memory` has been charged already. Returns whether the key had nothing to flush before.
    pub fn record(
        &self,
        check: &Check,
        share: Share,
        units: u64,
        memory: &MemoryStore,
        now: Timestamp,
    ) -> bool {
        if units == 0 {
            return false;
        }
        let scaled = share.of(check).check;
        let status = memory.peek(&scaled, now);
        self.usage.lock(check.count_key()).update(now, |pending| {
            let is_new = pending.is_none();
            let new = || {
                Box::new(UnflushedUsage {
                    check: check.clone(),
                    units: 0,
                    share,
                    calendar: check.quota.calendar(),
                })
            };
            let pending = pending.get_or_insert_with(new);
            pending.units = pending.units.saturating_add(units);
            pending.share = min_by_key(share, pending.share, |share| share.instances);
            pending.trim(memory, now);
            (EvictionPriority::of(status, &scaled, status.reset, now), is_new)
        })
    }

    pub fn units_of(&self, check: &Check, now: Timestamp) -> u64 {
        let mut key = self.usage.lock(check.count_key());
        key.get(now).and_then(|pending| pending.as_ref()).map_or(0, |pending| pending.units)
    }

    pub fn queue_refund(&self, refund: Op) {
        self.refunds.lock().push(refund);
        self.make_urgent();
    }

    pub fn take_refunds(&self, is_reachable: impl Fn(CallerKey) -> bool) -> Vec<Op> {
        self.refunds.lock().extract_if(.., |refund| is_reachable(refund.check.caller)).collect()
    }

    /// Moves the usage of one shard into `batch`. Returns `None` if there is no such shard.
    pub fn take_shard(
        &self,
        shard: usize,
        is_reachable: impl Fn(CallerKey) -> bool,
        memory: &MemoryStore,
        now: Timestamp,
        batch: &mut Vec<Op>,
    ) -> Option<()> {
        self.usage.retain_shard(shard, now, |_, pending| {
            let Some(pending) =
                pending.as_deref().filter(|pending| is_reachable(pending.check.caller))
            else {
                return true;
            };
            let mut pending = pending.clone();
            pending.check.quota = pending.check.quota.on_calendar(pending.calendar);
            pending.trim(memory, now);
            if pending.units > 0 {
                batch.push(Op::new(&pending.check, Operation::Add(pending.units)));
            }
            false
        })
    }

    /// Asks for a flush at the next tick.
    pub fn make_urgent(&self) {
        self.is_urgent.store(true, Relaxed);
    }

    pub fn take_urgency(&self) -> bool {
        self.is_urgent.swap(false, Relaxed)
    }

    /// Whether there is no usage to flush.
    pub fn is_empty(&self) -> bool {
        self.usage.is_empty()
    }

    pub fn forget(&self, key: Key) {
        self.usage.forget(key);
        self.refunds.lock().retain(|refund| refund.check.key() != key);
    }

    /// Refunds are not saved: one that was also sent before a crash would be given twice.
    pub fn saved_table(&self) -> &dyn SavedTable {
        &self.usage
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::algorithm::{Quota, Rate};

    #[test]
    fn unflushed_usage_shrinks_as_the_allowance_comes_back() {
        let at = |seconds: u64| Timestamp::from_micros((6000 + seconds) * 1_000_000);
        let rate = Rate::new(100, Duration::from_secs(10)).unwrap();
        for (quota, left) in [
            (Quota::token_bucket(rate, 100), [300, 150, 0]),
            (Quota::window(Algorithm::FixedWindow, rate), [300, 0, 0]),
            (Quota::window(Algorithm::SlidingWindow, rate), [300, 150, 0]),
        ] {
            let (memory, check) =
                (MemoryStore::new(9), Check::new("a", CallerKey([0; 12]), quota.unwrap()));
            memory.add(&check, 300, at(0));
            let left_after = |seconds| {
                let mut pending = UnflushedUsage {
                    check: check.clone(),
                    units: 300,
                    share: Share::WHOLE,
                    calendar: Calendar::default(),
                };
                pending.trim(&memory, at(seconds));
                pending.units
            };
            assert_eq!([0, 15, 30].map(left_after), left, "{quota:?}");
        }
    }
}
