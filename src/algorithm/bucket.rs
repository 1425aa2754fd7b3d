//! The token and leaky buckets, in integers, so that they never drift.
//!
//! A token is divided into as many parts as its rate's period has microseconds. Each microsecond
//! then returns exactly `count` parts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AlgorithmState, MAX_USED, Quota, Timestamp, micros};

/// Longer waits are reported as this, which keeps every timestamp exact in Lua.
const CENTURY_MICROS: u64 = 36_500 * 86_400 * 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    /// Tokens missing, counting the one that is on its way back. Beyond `capacity`, it is a debt.
    pub(super) used: u64,
    /// How much of that token is back. A ratio keeps its meaning when the rate changes, and a
    /// double has enough bits to give back the exact number of parts.
    pub(super) returned: f64,
    pub(super) at: Timestamp,
    pub(super) capacity: u64,
    /// Usage for which a lowered capacity had no room. It is out of that quota's way, yet a caller
    /// who moves between two plans cannot wipe the larger one's usage by touching the smaller.
    pub(super) overflow: u64,
}

impl Bucket {
    fn refilled(mut self, quota: Quota, now: Timestamp) -> Self {
        self.resize(quota.capacity());
        if now <= self.at {
            return self;
        }
        let period = quota.rate().period_micros();
        let inflow = u128::from(micros(now.since(self.at))) * u128::from(quota.rate().count());
        let parts = self.parts(quota) + inflow;
        let tokens = u64::try_from(parts / u128::from(period)).unwrap_or(u64::MAX);
        self.overflow = self.overflow.saturating_sub(tokens.saturating_sub(self.used));
        self.returned = (parts % u128::from(period)) as u64 as f64 / period as f64;
        self.at = now;
        self.give_back(tokens);
        self
    }

    fn resize(&mut self, capacity: u64) {
        let restored = self.overflow.min(capacity.saturating_sub(self.capacity));
        let excess = self.used.min(self.capacity).saturating_sub(capacity);
        self.used = self.used + restored - excess;
        self.overflow = (self.overflow - restored + excess).min(MAX_USED);
        self.capacity = capacity;
        if excess > 0 {
            self.returned = 0.0;
        }
    }

    fn give_back(&mut self, tokens: u64) {
        self.used = self.used.saturating_sub(tokens);
        if self.used == 0 {
            self.returned = 0.0;
        }
    }

    fn parts(self, quota: Quota) -> u128 {
        let period = quota.rate().period_micros();
        u128::from(((self.returned * period as f64 + 0.5) as u64).min(period - 1))
    }

    fn when_back(self, tokens: u64, quota: Quota, now: Timestamp) -> Timestamp {
        if tokens == 0 {
            return now;
        }
        let rate = quota.rate();
        let parts = u128::from(tokens) * u128::from(rate.period_micros()) - self.parts(quota);
        let span = parts.div_ceil(rate.count().into()).min(CENTURY_MICROS.into());
        self.at + Duration::from_micros(span as u64)
    }
}

impl AlgorithmState for Bucket {
    fn room(&self, quota: Quota, now: Timestamp) -> u64 {
        quota.capacity().saturating_sub(self.refilled(quota, now).used)
    }

    fn when_room_for(&self, units: u64, quota: Quota, now: Timestamp) -> Timestamp {
        let bucket = self.refilled(quota, now);
        bucket.when_back((bucket.used + units).saturating_sub(quota.capacity()), quota, now)
    }

    fn spend(&mut self, units: u64, quota: Quota, now: Timestamp) {
        *self = self.refilled(quota, now);
        self.used = self.used.saturating_add(units).min(MAX_USED);
    }

    /// Tokens that would have come back by themselves are not given back a second time.
    fn refund(&mut self, units: u64, mark: Timestamp, quota: Quota, now: Timestamp) {
        *self = self.refilled(quota, now);
        let parts = u128::from(micros(mark.since(self.at))) * u128::from(quota.rate().count());
        self.give_back(parts.div_ceil(quota.rate().period_micros().into()).min(units.into()) as u64);
    }

    fn expires(&self, reset: Timestamp, quota: Quota, now: Timestamp) -> Timestamp {
        if self.overflow == 0 && self.capacity <= quota.capacity() {
            return reset;
        }
        let bucket = self.refilled(quota, now);
        bucket.when_back(bucket.used + bucket.overflow, quota, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::Rate;

    fn quota(count: u64, seconds: u64, burst: u64) -> Quota {
        Quota::token_bucket(Rate::new(count, Duration::from_secs(seconds)).unwrap(), burst).unwrap()
    }

    fn at(millis: u64) -> Timestamp {
        Timestamp::from_micros(millis * 1000)
    }

    fn drained(quota: Quota) -> Bucket {
        let mut bucket = Bucket::default();
        bucket.spend(quota.capacity(), quota, at(0));
        bucket
    }

    #[test]
    fn a_clock_that_swings_creates_no_tokens() {
        let (quota, mut bucket) = (quota(1, 1, 10), Bucket::default());
        for now in [5000, 0].repeat(5) {
            bucket.spend(1, quota, at(now));
        }
        assert_eq!(bucket.when_room_for(1, quota, at(0)), at(6000));
    }

    #[test]
    fn raising_the_capacity_gives_the_difference_at_once() {
        assert_eq!(drained(quota(1, 60, 10)).room(quota(1, 60, 25), at(0)), 15);
    }

    #[test]
    fn lowering_the_capacity_leaves_an_empty_bucket_that_then_works_as_usual() {
        let (mut bucket, lower) = (drained(quota(1, 1, 100)), quota(1, 1, 10));
        assert_eq!(bucket.when_room_for(1, lower, at(0)), at(1000));
        bucket.spend(1, lower, at(10_000));
        assert_eq!(bucket.room(lower, at(10_000)), 9);
    }

    #[test]
    fn spending_under_a_small_quota_does_not_refill_a_large_one() {
        let (large, small) = (quota(1, 1, 50), quota(1, 1, 1));
        let mut bucket = drained(large);
        bucket.spend(1, small, at(1000));
        assert_eq!(bucket.room(large, at(1000)), 0);
        assert_eq!(bucket.expires(at(2000), small, at(1000)), at(51_000));
    }

    #[test]
    fn half_a_token_stays_half_a_token_when_the_rate_changes() {
        let mut bucket = drained(quota(1, 2, 1));
        bucket.spend(0, quota(1, 2, 1), at(1000));
        assert_eq!(bucket.when_room_for(1, quota(1, 60, 1), at(1000)), at(31_000));
    }

    #[test]
    fn a_late_refund_does_not_free_what_others_spent_since() {
        let quota = quota(1, 1, 10);
        let mut bucket = drained(quota);
        bucket.spend(7, quota, at(7000));
        bucket.refund(10, at(10_000), quota, at(7000));
        assert_eq!(bucket.room(quota, at(7000)), 3);
    }
}
