//! The token bucket, in integers, so that it never drifts.
//!
//! A token is divided into as many parts as its rate's period has microseconds. Each microsecond
//! then returns exactly `count` parts.

use std::time::Duration;

use super::{Outcome, Quota, Timestamp, micros};

/// Longer waits are reported as this, which keeps every timestamp exact in Lua.
const CENTURY_MICROS: u64 = 36_500 * 86_400 * 1_000_000;

/// What has been taken from a bucket. It holds usage, not what is left, so that raising the
/// capacity gives the difference at once. The default is a full bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bucket {
    /// Tokens missing, counting the one that is on its way back.
    used: u64,
    /// How much of that token is back. A ratio keeps its meaning when the rate changes, and a
    /// double has enough bits to give back the exact number of parts.
    returned: f64,
    at: Timestamp,
}

impl Bucket {
    /// Whether `cost` fits now, and what is left without it.
    pub fn peek(&self, quota: Quota, cost: u64, now: Timestamp) -> Outcome {
        let bucket = self.refilled(quota, now);
        let short = (bucket.used + cost).saturating_sub(quota.capacity());
        let wait = (short > 0).then(|| bucket.when_back(short, quota).since(now));
        Outcome { wait, ..bucket.standing(quota, now) }
    }

    /// Takes `cost`, which [`Self::peek`] must have found room for.
    pub fn spend(&mut self, quota: Quota, cost: u64, now: Timestamp) -> Outcome {
        *self = self.refilled(quota, now);
        self.used += cost;
        self.standing(quota, now)
    }

    fn refilled(self, quota: Quota, now: Timestamp) -> Self {
        // Holding `at` while the clock is behind it means that no interval is credited twice.
        let at = self.at.max(now);
        // A lowered capacity leaves an empty bucket, not a debt.
        let (used, parts) = if self.used > quota.capacity() {
            (quota.capacity(), 0)
        } else {
            (self.used, self.parts(quota))
        };
        let period = u128::from(quota.rate().period_micros());
        let parts =
            parts + u128::from(micros(now.since(self.at))) * u128::from(quota.rate().count());
        match u64::try_from(parts / period) {
            Ok(tokens) if tokens < used => {
                let returned = (parts % period) as u64 as f64 / period as u64 as f64;
                Self { used: used - tokens, returned, at }
            }
            _ => Self { used: 0, returned: 0.0, at },
        }
    }

    fn parts(self, quota: Quota) -> u128 {
        let period = quota.rate().period_micros();
        u128::from(((self.returned * period as f64 + 0.5) as u64).min(period - 1))
    }

    /// When `tokens` more, at least one, will have returned.
    fn when_back(self, tokens: u64, quota: Quota) -> Timestamp {
        let rate = quota.rate();
        let parts = u128::from(tokens) * u128::from(rate.period_micros()) - self.parts(quota);
        let span = parts.div_ceil(rate.count().into()).min(CENTURY_MICROS.into());
        self.at + Duration::from_micros(span as u64)
    }

    fn standing(self, quota: Quota, now: Timestamp) -> Outcome {
        Outcome {
            wait: None,
            remaining: quota.capacity().saturating_sub(self.used),
            reset: if self.used == 0 { now } else { self.when_back(self.used, quota) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::Rate;

    fn quota(count: u64, seconds: u64, burst: u64) -> Quota {
        Quota::new(Rate::new(count, Duration::from_secs(seconds)).unwrap(), burst).unwrap()
    }

    fn at(millis: u64) -> Timestamp {
        Timestamp::from_micros(millis * 1000)
    }

    fn drained(quota: Quota, now: Timestamp) -> Bucket {
        let mut bucket = Bucket::default();
        bucket.spend(quota, quota.capacity(), now);
        bucket
    }

    #[test]
    fn fractions_of_a_token_are_kept() {
        let quota = quota(2, 3, 5);
        let mut bucket = drained(quota, at(0));
        assert_eq!(bucket.spend(quota, 1, at(2000)).remaining, 0);
        assert_eq!(bucket.peek(quota, 1, at(2000)).wait, Some(Duration::from_secs(1)));
        assert_eq!(bucket.peek(quota, 1, at(3000)).wait, None);
    }

    #[test]
    fn a_clock_that_swings_creates_no_tokens() {
        let quota = quota(1, 1, 10);
        let mut bucket = Bucket::default();
        for now in [5000, 0].repeat(5) {
            bucket.spend(quota, 1, at(now));
        }
        assert_eq!(bucket.peek(quota, 1, at(5000)).wait, Some(Duration::from_secs(1)));
        assert_eq!(bucket.peek(quota, 1, at(0)).wait, Some(Duration::from_secs(6)));
    }

    #[test]
    fn raising_the_capacity_gives_the_difference_at_once() {
        let bucket = drained(quota(1, 60, 10), at(0));
        assert_eq!(bucket.peek(quota(1, 60, 25), 1, at(0)).remaining, 15);
    }

    #[test]
    fn lowering_the_capacity_leaves_an_empty_bucket_and_no_debt() {
        let bucket = drained(quota(1, 60, 100), at(0));
        let outcome = bucket.peek(quota(1, 60, 10), 1, at(0));
        assert_eq!((outcome.remaining, outcome.wait), (0, Some(Duration::from_secs(60))));
    }

    #[test]
    fn half_a_token_stays_half_a_token_when_the_rate_changes() {
        let mut bucket = drained(quota(1, 2, 1), at(0));
        bucket.spend(quota(1, 2, 1), 0, at(1000));
        let wait = bucket.peek(quota(1, 60, 1), 1, at(1000)).wait;
        assert_eq!(wait, Some(Duration::from_secs(30)));
    }
}
