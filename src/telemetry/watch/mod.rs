//! Who is calling and who is being refused, over the last minutes, in bounded memory.
//!
//! Each worker notes requests in a lane of its own. Once a second the lanes are emptied into the
//! history, so a request never waits for a reader.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Decision, Finding};
use crate::algorithm::Timestamp;
use crate::policy::{Caller, Subject};

/// A sketch of this size undercounts a caller by at most 1.4% of the limit's requests.
const SKETCH_SIZE: usize = 256;
/// How many callers are ranked for each limit.
pub const RANKED: usize = 20;
pub const MINUTES: usize = 5;
/// Rates are averaged over this many collections.
const RATE_SAMPLES: usize = 3;
/// Refusals are kept by caller and limit, so that one caller cannot crowd out the rest.
const MAX_REFUSED: usize = 500;
const REFUSALS_KEPT: Duration = Duration::from_secs(900);
/// A longer name is not ranked: it would only bloat what the instances exchange.
const MAX_NAME: usize = 256;

type CounterId = [u8; 8];
/// Callers with their counts, the highest first.
pub type Ranking = Vec<(Subject, u64)>;
/// Requests by [`Finding`].
type Counts = [u64; 5];

pub struct Watch {
    lanes: Box<[Mutex<Lane>]>,
    history: Mutex<History>,
}

#[derive(Default)]
struct Lane {
    limits: HashMap<CounterId, (Counts, Sketches)>,
    refusals: HashMap<(CounterId, Caller), u64>,
}

/// Of all requests, and of the refused ones.
struct Sketches([FrequentItemsSketch<Subject>; 2]);

impl Sketches {
    fn new() -> Option<Self> {
        let sketch = || FrequentItemsSketch::new(SKETCH_SIZE).ok();
        Some(Self([sketch()?, sketch()?]))
    }

    fn rankings(&self) -> [Ranking; 2] {
        self.0.each_ref().map(|sketch| {
            let rows = sketch.frequent_items_with_threshold(ErrorType::NoFalseNegatives, 0);
            rank(rows.into_iter().map(|row| (row.item().clone(), row.lower_bound())), RANKED)
        })
    }
}

#[derive(Default)]
struct History {
    minute: u64,
    this_minute: HashMap<CounterId, Sketches>,
    /// The newest first.
    past_minutes: VecDeque<HashMap<CounterId, [Ranking; 2]>>,
    /// Each collection's counts, with the time of the one before it.
    samples: VecDeque<(Timestamp, HashMap<CounterId, Counts>)>,
    collected: Timestamp,
    refusals: HashMap<(CounterId, Caller), (u64, Timestamp)>,
}

#[derive(Default)]
pub struct Activity {
    /// Requests a second, by [`Finding`].
    pub rates: [f64; 5],
    pub heaviest: Ranking,
    pub most_refused: Ranking,
}

pub struct Refused {
    pub counter: CounterId,
    pub caller: Caller,
    pub count: u64,
    pub last: Timestamp,
}

impl Watch {
    pub fn new(workers: usize) -> Self {
        Self { lanes: (0..workers).map(|_| Mutex::default()).collect(), history: Mutex::default() }
    }

    pub fn note(&self, worker: usize, decision: &Decision<'_, '_>) {
        let Lane { limits, refusals } = &mut *self.lanes[worker].lock();
        for (limit, caller, finding) in decision.findings() {
            let id = limit.counter.id();
            if !limits.contains_key(&id) {
                limits.extend(Sketches::new().map(|sketches| (id, (Counts::default(), sketches))));
            }
            let Some((counts, Sketches([all, refused]))) = limits.get_mut(&id) else { continue };
            counts[finding as usize] += 1;
            let fits = [&caller.tenant, &caller.user, &caller.plan]
                .iter()
                .all(|name| name.as_ref().is_none_or(|it| it.len() <= MAX_NAME));
            if !fits {
                continue;
            }
            let subject = limit.key.subject(caller);
            if finding.is_refusal() {
                refused.update(subject.clone());
            }
            all.update(subject);
            // When the lane is full, whoever else is refused will be again.
            if finding == Finding::Refused && refusals.len() < MAX_REFUSED {
                *refusals.entry((id, caller.clone())).or_default() += 1;
            }
        }
    }

    /// To be called about once a second, and before reading.
    pub fn collect(&self, now: Timestamp) {
        let history = &mut *self.history.lock();
        history.turn_to(now.since(Timestamp::EPOCH).as_secs() / 60);
        if history
            .samples
            .front()
            .is_none_or(|(since, _)| now.since(*since) >= Duration::from_millis(1500))
        {
            let since = if history.samples.is_empty() {
                now - Duration::from_secs(1)
            } else {
                history.collected
            };
            history.samples.push_front((since, HashMap::default()));
            history.samples.truncate(RATE_SAMPLES);
        }
        history.collected = now;
        for lane in &self.lanes {
            let lane = std::mem::take(&mut *lane.lock());
            history.absorb(lane, now);
        }
        let mut refusals: Vec<_> = history
            .refusals
            .drain()
            .filter(|(_, (_, last))| now.since(*last) < REFUSALS_KEPT)
            .collect();
        // A flood from many addresses does not push out the customers whom someone may ask about.
        refusals.sort_unstable_by_key(|((_, caller), (_, last))| {
            Reverse((caller.is_authenticated(), *last))
        });
        history.refusals.extend(refusals.into_iter().take(MAX_REFUSED));
    }

    pub fn activity(&self, counter: CounterId) -> Activity {
        let History { this_minute, past_minutes, samples, collected, .. } = &*self.history.lock();
        let span =
            samples.back().map_or(1.0, |(since, _)| collected.since(*since).as_secs_f64().max(1.0));
        let counted = |finding: usize| {
            samples
                .iter()
                .filter_map(|(_, counts)| Some(counts.get(&counter)?[finding]))
                .sum::<u64>()
        };
        let current = this_minute.get(&counter).map(Sketches::rankings);
        let minutes =
            || current.iter().chain(past_minutes.iter().filter_map(|minute| minute.get(&counter)));
        let [heaviest, most_refused] =
            [0, 1].map(|kind| rank(minutes().flat_map(|it| it[kind].clone()), RANKED));
        Activity {
            rates: std::array::from_fn(|finding| counted(finding) as f64 / span),
            heaviest,
            most_refused,
        }
    }

    pub fn refusals(&self) -> Vec<Refused> {
        let history = self.history.lock();
        let refusals = history.refusals.iter();
        refusals
            .map(|((counter, caller), &(count, last))| Refused {
                counter: *counter,
                caller: caller.clone(),
                count,
                last,
            })
            .collect()
    }
}

impl History {
    fn turn_to(&mut self, minute: u64) {
        for _ in 0..minute.saturating_sub(self.minute).min(MINUTES as u64) {
            let ended = self.this_minute.drain().map(|(id, sketches)| (id, sketches.rankings()));
            self.past_minutes.push_front(ended.collect());
        }
        self.past_minutes.truncate(MINUTES - 1);
        self.minute = minute;
    }

    fn absorb(&mut self, lane: Lane, now: Timestamp) {
        for (id, (counts, sketches)) in lane.limits {
            if let Some((_, sample)) = self.samples.front_mut() {
                sample
                    .entry(id)
                    .or_default()
                    .iter_mut()
                    .zip(counts)
                    .for_each(|(sum, count)| *sum += count);
            }
            match self.this_minute.get_mut(&id) {
                Some(own) => {
                    own.0.iter_mut().zip(&sketches.0).for_each(|(own, other)| own.merge(other))
                }
                None => drop(self.this_minute.insert(id, sketches)),
            }
        }
        for (who, count) in lane.refusals {
            let (total, last) = self.refusals.entry(who).or_default();
            (*total, *last) = (*total + count, now);
        }
    }
}

/// Adds up each caller's counts, and keeps the highest.
pub fn rank(counts: impl IntoIterator<Item = (Subject, u64)>, most: usize) -> Ranking {
    let mut totals = HashMap::<Subject, u64>::default();
    counts.into_iter().for_each(|(subject, count)| *totals.entry(subject).or_default() += count);
    let mut ranking: Ranking = totals.into_iter().filter(|(_, count)| *count > 0).collect();
    ranking.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    ranking.truncate(most);
    ranking
}
