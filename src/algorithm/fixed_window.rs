//! A count that starts again with each period of the calendar.
//!
//! A window keeps the end that it began with, so a new billing day or time zone refills nothing.

use serde::{Deserialize, Serialize};

use super::multi_period::Window;
use super::{AlgorithmState, MAX_USED, Quota, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct FixedWindow {
    pub(super) used: u64,
    pub(super) at: Timestamp,
    /// The epoch stands for the end that `at` has in UTC.
    pub(super) end: Timestamp,
}

/// The end is in the high half of the count. The first release wrote the count alone, which as a
/// varint reads the same.
#[derive(Serialize, Deserialize)]
struct Stored(u128, Timestamp);

impl From<Stored> for FixedWindow {
    fn from(Stored(both, at): Stored) -> Self {
        Self { used: both as u64, at, end: Timestamp::from_micros((both >> 64) as u64) }
    }
}

impl From<FixedWindow> for Stored {
    fn from(FixedWindow { used, at, end }: FixedWindow) -> Self {
        Self(u128::from(end.as_micros()) << 64 | u128::from(used), at)
    }
}

impl FixedWindow {
    pub fn keep_until(&mut self, end: Timestamp) {
        self.end = end;
    }

    /// What is in use, and when the window ends.
    fn current(self, quota: Quota, now: Timestamp) -> (u64, Timestamp) {
        let now = now.max(self.at);
        let end = match self.end {
            _ if self.used == 0 => now,
            Timestamp::EPOCH => quota.rate().window(self.at).end,
            end => end,
        };
        if now < end { (self.used, end) } else { (0, quota.window_at(now).end) }
    }
}

impl Window for FixedWindow {
    fn carried(&self, quota: Quota, part: impl Fn(u64) -> u64) -> Self {
        Self { used: part(self.used), at: self.at, end: quota.window_at(self.at).end }
    }
}

impl AlgorithmState for FixedWindow {
    fn room(&self, quota: Quota, now: Timestamp) -> u64 {
        quota.capacity().saturating_sub(self.current(quota, now).0)
    }

    fn when_room_for(&self, units: u64, quota: Quota, now: Timestamp) -> Timestamp {
        let (used, end) = self.current(quota, now);
        if used + units <= quota.capacity() { now } else { end }
    }

    fn spend(&mut self, units: u64, quota: Quota, now: Timestamp) {
        let (used, end) = self.current(quota, now);
        *self = Self { used: used.saturating_add(units).min(MAX_USED), at: self.at.max(now), end };
    }

    fn refund(&mut self, units: u64, mark: Timestamp, quota: Quota, now: Timestamp) {
        let (used, end) = self.current(quota, now);
        let used = if end == mark { used.saturating_sub(units) } else { used };
        *self = Self { used, at: self.at.max(now), end };
    }
}
