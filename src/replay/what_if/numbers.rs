//! The numbers that can be tried in place of a limit's own.

use crate::algorithm::{Algorithm, Quota, Rate};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Numbers {
    /// Units for each of the limit's periods, or slots.
    pub count: u64,
    /// Only a bucket has one.
    pub burst: Option<u64>,
}

impl Numbers {
    pub fn of(quota: Quota) -> Self {
        let burst = quota.algorithm().is_bucket().then(|| quota.burst());
        Self { count: quota.rate().count(), burst }
    }

    /// A quota that is otherwise `like` another. `None` if the numbers are out of its range.
    pub fn quota(self, like: Quota) -> Option<Quota> {
        let rate = match like.rate().is_monthly() {
            true => Rate::monthly(self.count)?,
            false => Rate::new(self.count, like.rate().period())?,
        };
        match (like.algorithm(), self.burst) {
            (Algorithm::LeakyBucket, Some(burst)) => {
                Quota::leaky_bucket(rate, burst, like.queue() as u32)
            }
            (_, Some(burst)) => Quota::token_bucket(rate, burst),
            (Algorithm::Concurrency, None) => Quota::concurrency(self.count),
            (window, None) => Some(Quota::window(window, rate)?.on_calendar(like.calendar())),
        }
    }
}
