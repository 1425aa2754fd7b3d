//! The time of every charge, which makes the count exact over every rolling window.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::multi_period::Window;
use super::{AlgorithmState, Quota, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlidingLog {
    entries: VecDeque<Entry>,
    /// The running total before the first entry.
    base: u64,
    at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    at: Timestamp,
    /// Of this and all earlier charges. Running totals make every question a binary search.
    total: u64,
}

impl SlidingLog {
    fn total_before(&self, position: usize) -> u64 {
        position.checked_sub(1).map_or(self.base, |previous| self.entries[previous].total)
    }

    fn total(&self) -> u64 {
        self.total_before(self.entries.len())
    }

    /// How many entries have left the window.
    fn expired(&self, quota: Quota, now: Timestamp) -> usize {
        let now = now.max(self.at);
        self.entries.partition_point(|entry| entry.at + quota.rate().period() <= now)
    }

    fn advance(&mut self, quota: Quota, now: Timestamp) {
        let expired = self.expired(quota, now);
        (self.base, self.at) = (self.total_before(expired), self.at.max(now));
        self.entries.drain(..expired);
    }
}

impl Window for SlidingLog {
    fn carried(&self, _: Quota, _: impl Fn(u64) -> u64) -> Self {
        self.clone()
    }
}

impl AlgorithmState for SlidingLog {
    fn room(&self, quota: Quota, now: Timestamp) -> u64 {
        quota.capacity().saturating_sub(self.total() - self.total_before(self.expired(quota, now)))
    }

    fn when_room_for(&self, units: u64, quota: Quota, now: Timestamp) -> Timestamp {
        if self.room(quota, now) >= units {
            return now;
        }
        let must_go = (self.total() + units).saturating_sub(quota.capacity());
        let last = self.entries.get(self.entries.partition_point(|entry| entry.total < must_go));
        last.map_or(now, |entry| entry.at) + quota.rate().period()
    }

    fn spend(&mut self, units: u64, quota: Quota, now: Timestamp) {
        self.advance(quota, now);
        // Any more would shut the window for just as long.
        let total = self.total() + units.min(quota.capacity());
        match self.entries.back_mut() {
            Some(last) if last.at == self.at => last.total = total,
            _ if units > 0 => self.entries.push_back(Entry { at: self.at, total }),
            _ => {}
        }
    }

    fn refund(&mut self, units: u64, mark: Timestamp, quota: Quota, now: Timestamp) {
        self.advance(quota, now);
        let then = mark - quota.rate().period();
        let Ok(position) = self.entries.binary_search_by_key(&then, |entry| entry.at) else {
            return;
        };
        let charged = self.entries[position].total - self.total_before(position);
        for entry in self.entries.range_mut(position..) {
            entry.total -= units.min(charged);
        }
        if units >= charged {
            self.entries.remove(position);
        }
    }
}
