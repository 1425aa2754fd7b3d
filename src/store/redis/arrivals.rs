//! When each rationed key first came to this instance. Without an outage to count from, its ration
//! counts from then, or every new key would find a request waiting on each instance.

use std::time::Duration;

use crate::algorithm::{Check, Outcome, Timestamp};
use crate::store::table::{Table, Worth};

/// How long a silent key is kept, beyond any wait that it was told of.
const KEPT: Duration = Duration::from_secs(3600);

pub struct Arrivals(Table<Option<Timestamp>>);

impl Arrivals {
    pub fn new(max_keys: usize) -> Self {
        Self(Table::new(max_keys))
    }

    pub fn first(&self, check: &Check, now: Timestamp) -> Timestamp {
        self.0.lock([check.key()]).get(0, now).and_then(|first| *first).unwrap_or(now)
    }

    /// Notes that a key which `first` came then has just been given `outcome`.
    pub fn keep(&self, check: &Check, first: Timestamp, outcome: Outcome, now: Timestamp) {
        self.0.lock([check.key()]).update(0, now, |kept| {
            *kept = Some(first);
            (Worth::of(outcome, check, outcome.reset + KEPT, now), ())
        });
    }

    pub fn sweep(&self, now: Timestamp) {
        self.0.sweep(now);
    }
}
