//! What a replay keeps for each limit, and for each of its callers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use foldhash::HashMap;

use super::demand::{Demand, Ladder};
use super::read::Entry;
use crate::algorithm::{Algorithm, Answer, Check, Digest, Timestamp, Usage};
use crate::policy::{Caller, KeyPart, Limit, Subject, Tier};

pub struct LimitTally {
    pub matched: u64,
    pub refused: u64,
    pub delayed: u64,
    pub callers: HashMap<Digest, CallerTally>,
    /// Set if the limit is best described by a rate and a burst.
    pub ladder: Option<Ladder>,
}

pub struct CallerTally {
    pub requests: u64,
    pub refusals: Option<Box<Refusals>>,
    /// The most that it had in use at once, or would have with no limit.
    pub peak: u64,
    /// Whether it has the limit's own numbers, rather than a plan's or a tenant's.
    pub ordinary: bool,
    pub demand: Demand,
    unlimited: Usage,
    /// For concurrency: the end and the cost of each request in flight.
    ends: BinaryHeap<Reverse<(Timestamp, u64)>>,
}

pub struct Refusals {
    pub who: String,
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
}

impl LimitTally {
    pub fn new(limit: &Limit, observing: bool) -> Self {
        let period = limit.allowances.own.quota().map(|quota| quota.rate().period());
        let ladder = (limit.algorithm.is_bucket() || observing)
            .then(|| Ladder::new(period.unwrap_or(Duration::from_secs(60))));
        Self { matched: 0, refused: 0, delayed: 0, callers: HashMap::default(), ladder }
    }

    /// `cost` is what the request came to in the end.
    pub fn count(
        &mut self,
        limit: &Limit,
        check: &Check,
        cost: u64,
        answer: Answer,
        caller: &Caller,
        entry: &Entry,
    ) {
        let (now, mut seen) = (entry.time, true);
        let tally = self.callers.entry(check.caller).or_insert_with(|| {
            seen = false;
            CallerTally {
                requests: 0,
                refusals: None,
                peak: 0,
                ordinary: limit.allowances.of(caller).1 == Tier::Default,
                demand: Demand::Once { at: now, charged: check.cost, cost },
                unlimited: Usage::default(),
                ends: BinaryHeap::new(),
            }
        });
        if let Some(ladder) = self.ladder.as_ref().filter(|_| seen && check.cost > 0) {
            tally.demand.add(ladder, now, check.cost, cost);
        }
        tally.measure(check, cost, entry);
        tally.requests += 1;
        self.matched += 1;
        self.delayed += u64::from(answer.outcome().is_some_and(|outcome| !outcome.delay.is_zero()));

        if answer.refuses() {
            let first = || {
                Box::new(Refusals {
                    who: name(limit, caller, entry),
                    count: 0,
                    first: now,
                    last: now,
                })
            };
            let refusals = tally.refusals.get_or_insert_with(first);
            refusals.count += 1;
            refusals.last = now;
            self.refused += 1;
        }
    }

    pub fn count_denial(&mut self) {
        self.matched += 1;
        self.refused += 1;
    }
}

impl CallerTally {
    /// Charges the request to the limit's own algorithm, with no ceiling.
    fn measure(&mut self, check: &Check, cost: u64, entry: &Entry) {
        let now = entry.time;
        let check = Check { quota: check.quota.bottomless(), ban: None, ..check.clone() };
        while let Some(&Reverse((end, slots))) = self.ends.peek()
            && end <= now
        {
            self.unlimited.refund(slots, now, &check, now);
            self.ends.pop();
        }

        let outcome = self.unlimited.spend(check.cost, &check, now);
        self.peak = self.peak.max(check.quota.capacity() - outcome.remaining);
        if check.quota.algorithm() == Algorithm::Concurrency {
            self.ends.push(Reverse((now + entry.duration.unwrap_or_default(), check.cost)));
        } else if cost < check.cost {
            self.unlimited.refund(check.cost - cost, outcome.reset, &check, now);
        } else if cost > check.cost {
            self.unlimited.spend(cost - check.cost, &check, now);
        }
    }
}

fn name(limit: &Limit, caller: &Caller, entry: &Entry) -> String {
    match (limit.key.subject(caller), entry.client_name().filter(|_| caller.ip == entry.peer)) {
        _ if !limit.key.parts().iter().any(KeyPart::can_be_address) => {
            format!("one {} bucket", limit.key)
        }
        (Subject::Ip(_), Some(name)) => format!("client {name}"),
        (subject, _) => subject.to_string(),
    }
}
