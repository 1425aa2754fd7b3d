//! Two fixed windows, with the earlier one weighed by how much of it the last period overlaps.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::multi_period::Window;
use super::{AlgorithmState, MAX_USED, Quota, Timestamp, micros};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlidingWindow {
    pub(super) current: u64,
    pub(super) previous: u64,
    pub(super) at: Timestamp,
}

impl SlidingWindow {
    /// Also gives the end of the current window.
    fn advanced(self, quota: Quota, now: Timestamp) -> (Self, Timestamp) {
        let (rate, at) = (quota.rate(), self.at.max(now));
        let window = rate.window(at);
        let (current, previous) = match self.at {
            then if then >= window.start => (self.current, self.previous),
            then if then >= window.start - rate.period() => (0, self.current),
            _ => (0, 0),
        };
        (Self { current, previous, at }, window.end)
    }
}

/// How long before the end of a window `previous` has faded to `units`.
fn lead(units: u64, previous: u64, quota: Quota) -> Duration {
    let period = u128::from(quota.rate().period_micros());
    Duration::from_micros((u128::from(units) * period / u128::from(previous.max(1))) as u64)
}

impl Window for SlidingWindow {
    fn carried(&self, _: Quota, part: impl Fn(u64) -> u64) -> Self {
        Self { current: part(self.current), previous: part(self.previous), ..*self }
    }
}

impl AlgorithmState for SlidingWindow {
    fn room(&self, quota: Quota, now: Timestamp) -> u64 {
        let (Self { current, previous, at }, end) = self.advanced(quota, now);
        let overlap = u128::from(previous) * u128::from(micros(end.since(at)));
        let weighed = overlap.div_ceil(quota.rate().period_micros().into()) as u64;
        quota.capacity().saturating_sub(current + weighed)
    }

    fn when_room_for(&self, units: u64, quota: Quota, now: Timestamp) -> Timestamp {
        if self.room(quota, now) >= units {
            return now;
        }
        let (Self { current, previous, .. }, end) = self.advanced(quota, now);
        let spare = quota.capacity().saturating_sub(units);
        match spare.checked_sub(current) {
            Some(spare) => end - lead(spare, previous, quota),
            None => end + quota.rate().period() - lead(spare, current, quota),
        }
    }

    fn spend(&mut self, units: u64, quota: Quota, now: Timestamp) {
        (*self, _) = self.advanced(quota, now);
        self.current = self.current.saturating_add(units).min(MAX_USED);
    }

    fn refund(&mut self, units: u64, mark: Timestamp, quota: Quota, now: Timestamp) {
        let (advanced, end) = self.advanced(quota, now);
        *self = advanced;
        if mark == end + quota.rate().period() {
            self.current = self.current.saturating_sub(units);
        } else if mark == end {
            self.previous = self.previous.saturating_sub(units);
        }
    }
}
