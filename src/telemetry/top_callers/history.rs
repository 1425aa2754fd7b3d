//! What all the workers have seen: rates over seconds, rankings over minutes, and refusals.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;

use super::Ranking;
use super::ranking::{Rankings, Sketches, rank};
use super::worker_buffer::{Traffic, WorkerBuffer};
use super::{Counts, LimitHash, MAX_REFUSED, MINUTES, RANKED, Refused};
use crate::algorithm::Timestamp;
use crate::policy::Caller;
use crate::telemetry::{ByResult, LimitResult};

pub struct LimitTraffic {
    /// Requests a second.
    pub rates: ByResult<f64>,
    pub heaviest: Ranking,
    pub most_refused: Ranking,
}

impl LimitTraffic {
    pub fn is_idle(&self) -> bool {
        self.heaviest.is_empty() && self.rates == ByResult::default()
    }
}

/// Rates are averaged over this many samples.
const RATE_SAMPLES: usize = 3;
/// Readers collect too, and must not shorten the span that rates are averaged over.
const MIN_SAMPLE: Duration = Duration::from_millis(1500);
const REFUSALS_KEPT: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct RecentTraffic {
    minute: u64,
    this_minute: HashMap<LimitHash, Sketches>,
    /// The newest first, as are the samples.
    past_minutes: VecDeque<HashMap<LimitHash, Rankings>>,
    samples: VecDeque<Sample>,
    collected: Timestamp,
    refusals: HashMap<(LimitHash, Caller), CallerCounts>,
}

struct Sample {
    /// The time of the last collection before it.
    since: Timestamp,
    counts: HashMap<LimitHash, Counts>,
}

#[derive(Default)]
struct CallerCounts {
    count: u64,
    last: Timestamp,
}

impl RecentTraffic {
    /// Begins a collection, in a new minute and a new sample if they are due.
    pub fn advance_to(&mut self, now: Timestamp) {
        self.turn_to(now.unix_seconds() / 60);
        match self.samples.front() {
            None => self.begin_sample(now - Duration::from_secs(1)),
            Some(open) if now.since(open.since) >= MIN_SAMPLE => self.begin_sample(self.collected),
            Some(_) => {}
        }
        self.collected = now;
    }

    pub fn absorb(&mut self, buffer: WorkerBuffer, now: Timestamp) {
        for (id, Traffic { counts, sketches }) in buffer.limits {
            if let Some(sample) = self.samples.front_mut() {
                let sums = sample.counts.entry(id).or_default();
                for result in LimitResult::ALL {
                    sums[result] += counts[result];
                }
            }
            match self.this_minute.entry(id) {
                Entry::Occupied(known) => known.into_mut().merge(&sketches),
                Entry::Vacant(new) => _ = new.insert(sketches),
            }
        }

        for (who, count) in buffer.refusals {
            let tally = self.refusals.entry(who).or_default();
            tally.count += count;
            tally.last = now;
        }
    }

    pub fn trim_refusals(&mut self, now: Timestamp) {
        let mut refusals: Vec<_> = self.refusals.drain().collect();
        refusals.retain(|(_, tally)| now.since(tally.last) < REFUSALS_KEPT);
        // A flood from many addresses does not push out the customers whom someone may ask about.
        refusals.sort_unstable_by_key(|((_, caller), tally)| {
            Reverse((caller.is_authenticated(), tally.last))
        });
        self.refusals.extend(refusals.into_iter().take(MAX_REFUSED));
    }

    pub fn activity(&self, limit: LimitHash) -> LimitTraffic {
        let current = self.this_minute.get(&limit).map(Sketches::rankings);
        let past = self.past_minutes.iter().filter_map(|minute| minute.get(&limit));
        let minutes = current.iter().chain(past);

        LimitTraffic {
            rates: self.rates(limit),
            heaviest: rank(minutes.clone().flat_map(|minute| minute.heaviest.clone()), RANKED),
            most_refused: rank(minutes.flat_map(|minute| minute.most_refused.clone()), RANKED),
        }
    }

    pub fn refusals(&self) -> Vec<Refused> {
        let mut refusals = Vec::with_capacity(self.refusals.len());
        for ((limit, caller), &CallerCounts { count, last }) in &self.refusals {
            refusals.push(Refused { limit: *limit, caller: caller.clone(), count, last });
        }
        refusals
    }

    fn rates(&self, limit: LimitHash) -> ByResult<f64> {
        let since = self.samples.back().map_or(self.collected, |oldest| oldest.since);
        let seconds = self.collected.since(since).as_secs_f64().max(1.0);
        ByResult::from_fn(|result| {
            let samples = self.samples.iter().filter_map(|sample| sample.counts.get(&limit));
            samples.map(|counts| counts[result]).sum::<u64>() as f64 / seconds
        })
    }

    fn turn_to(&mut self, minute: u64) {
        for _ in 0..minute.saturating_sub(self.minute).min(MINUTES as u64) {
            let ended = self.this_minute.drain().map(|(id, sketches)| (id, sketches.rankings()));
            self.past_minutes.push_front(ended.collect());
        }
        self.past_minutes.truncate(MINUTES - 1);
        self.minute = minute;
    }

    fn begin_sample(&mut self, since: Timestamp) {
        self.samples.push_front(Sample { since, counts: HashMap::default() });
        self.samples.truncate(RATE_SAMPLES);
    }
}
