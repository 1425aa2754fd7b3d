//! A window's counts, one for each period under which its key has been used.
//!
//! With a single count, a request under a plan of `5/s` would end the window of a plan of `3/day`.

use std::iter::successors;
use std::mem;

use super::{Meter, Period, Quota, Timestamp};

/// A list that starts with the count that changed last. It is almost always that one alone.
///
/// A period that is new to the key starts from that count, so that neither a reload nor a change of
/// plan refills anything. Counts that run out keep their place, so that this happens only once.
#[derive(Clone, Debug, PartialEq)]
pub struct Periods<M> {
    period: Period,
    count: M,
    earlier: Option<Box<Self>>,
}

impl<M: Meter + Clone + Default> Periods<M> {
    pub fn new(quota: Quota) -> Self {
        Self { period: quota.period(), count: M::default(), earlier: None }
    }

    fn all(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |periods| periods.earlier.as_deref())
    }

    fn count(&self, quota: Quota) -> &M {
        &self.all().find(|own| own.period == quota.period()).unwrap_or(self).count
    }

    fn count_to_change(&mut self, quota: Quota, now: Timestamp) -> &mut M {
        let period = quota.period();
        if self.period != period {
            let count = self.remove_earlier(period).unwrap_or_else(|| self.count.clone());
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

impl<M: Meter + Clone + Default> Meter for Periods<M> {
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
