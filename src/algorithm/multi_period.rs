//! A window's counts, one for each period under which its key has been used.
//!
//! With a single count, a request under a plan of `5/s` would end the window of a plan of `3/day`.

use std::borrow::Cow;
use std::iter::successors;
use std::mem;

use serde::{Deserialize, Serialize};

use super::{AlgorithmState, Period, Quota, Timestamp};

pub trait Window: AlgorithmState + Clone + Default {
    /// This count, as the start of one for `quota`'s period. `part` scales a total to that period; a
    /// log has times, and ignores it.
    fn carried(&self, quota: Quota, part: impl Fn(u64) -> u64) -> Self;
}

/// A list that starts with the count that changed last. It is almost always that one alone.
///
/// A period that is new to the key starts from that count, so that a reload or a change of plan does
/// not refill it. Counts that run out keep their place, so that this happens only once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PerPeriod<M> {
    period: Period,
    count: M,
    earlier: Option<Box<Self>>,
}

impl<M: Window> PerPeriod<M> {
    pub fn new(quota: Quota) -> Self {
        Self { period: quota.period(), count: M::default(), earlier: None }
    }

    /// For a list of one: takes the counts of `old`, except for its own period.
    pub fn keep_others(&mut self, old: Self) {
        self.earlier = Some(Box::new(old));
        self.remove_earlier(self.period);
    }

    /// The count that changed last.
    pub fn latest(&mut self) -> &mut M {
        &mut self.count
    }

    fn all(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |periods| periods.earlier.as_deref())
    }

    fn count(&self, quota: Quota) -> Cow<'_, M> {
        let own = self.all().find(|own| own.period == quota.period());
        own.map_or_else(|| Cow::Owned(self.carried(quota)), |own| Cow::Borrowed(&own.count))
    }

    /// A shorter period takes its proportion, so only a higher rate has room at once.
    fn carried(&self, quota: Quota) -> M {
        let [old, new] = [quota.with_period(self.period), quota]
            .map(|quota| u128::from(quota.rate().period_micros()));
        self.count.carried(quota, |units| (u128::from(units) * new.min(old)).div_ceil(old) as u64)
    }

    fn count_to_change(&mut self, quota: Quota, now: Timestamp) -> &mut M {
        let period = quota.period();
        if self.period != period {
            let count = self.remove_earlier(period).unwrap_or_else(|| self.carried(quota));
            let earlier = mem::replace(self, Self { period, count, earlier: None });
            self.earlier = Some(Box::new(earlier));
        }

        let mut rest = self.earlier.as_deref_mut();
        while let Some(other) = rest {
            if other.runs_out(quota, now) <= now {
                other.count = M::default();
            }
            rest = other.earlier.as_deref_mut();
        }
        &mut self.count
    }

    fn remove_earlier(&mut self, period: Period) -> Option<M> {
        let Some(found) = self.earlier.take_if(|next| next.period == period) else {
            return self.earlier.as_mut()?.remove_earlier(period);
        };
        self.earlier = found.earlier;
        Some(found.count)
    }

    /// That depends on the period alone, so the other numbers can be anyone's.
    fn runs_out(&self, quota: Quota, now: Timestamp) -> Timestamp {
        self.count.when_room_for(quota.capacity(), quota.with_period(self.period), now)
    }
}

impl<M: Window> AlgorithmState for PerPeriod<M> {
    fn room(&self, quota: Quota, now: Timestamp) -> u64 {
        self.count(quota).room(quota, now)
    }

    fn when_room_for(&self, units: u64, quota: Quota, now: Timestamp) -> Timestamp {
        self.count(quota).when_room_for(units, quota, now)
    }

    fn spend(&mut self, units: u64, quota: Quota, now: Timestamp) {
        self.count_to_change(quota, now).spend(units, quota, now);
    }

    fn refund(&mut self, units: u64, mark: Timestamp, quota: Quota, now: Timestamp) {
        self.count_to_change(quota, now).refund(units, mark, quota, now);
    }

    fn expires(&self, reset: Timestamp, quota: Quota, now: Timestamp) -> Timestamp {
        let others = self.all().filter(|other| other.period != quota.period());
        others.map(|other| other.runs_out(quota, now)).fold(reset, Timestamp::max)
    }

    fn is_borrowed(&self, quota: Quota) -> bool {
        self.all().all(|other| other.period != quota.period())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::algorithm::{Algorithm, CallerKey, Check, Quota, Rate, Timestamp, Usage};

    #[test]
    fn a_new_period_starts_from_its_part_of_an_exhausted_hour() {
        for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingWindow] {
            let check = |count, seconds| {
                let rate = Rate::new(count, Duration::from_secs(seconds)).unwrap();
                Check::new("a", CallerKey([0; 12]), Quota::window(algorithm, rate).unwrap())
            };
            let (mut usage, now) =
                (Usage::default(), Timestamp::from_micros(1_800_000_000_000_000));
            usage.spend(600, &check(600, 3600), now);
            let left = |(count, seconds)| usage.peek(&check(count, seconds), now).remaining;
            assert_eq!([(9, 60), (10, 60), (25, 60), (700, 86_400)].map(left), [0, 0, 15, 100]);
        }
    }
}
