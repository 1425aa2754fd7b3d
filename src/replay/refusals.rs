//! What one set of numbers refuses, and from whom.

use foldhash::HashMap;

use crate::algorithm::Timestamp;

#[derive(Clone, Default)]
pub struct Refusals {
    pub requests: u64,
    /// By the caller's number.
    pub callers: HashMap<u32, CallerRefusals>,
}

#[derive(Clone, Copy)]
pub struct CallerRefusals {
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

impl Refusals {
    pub fn add(&mut self, caller: u32, now: Timestamp) {
        let own = self.callers.entry(caller).or_insert(CallerRefusals {
            count: 0,
            first: now,
            last: now,
        });
        own.count += 1;
        own.last = now;
        self.requests += 1;
    }
}
