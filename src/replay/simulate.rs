//! One limit against made-up traffic: the planning bound, and what happens request by request.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::time::Duration;

use http::{HeaderMap, Method};
use serde::Serialize;

use crate::algorithm::{Algorithm, Check, Quota, Rate, Share, Timestamp, micros};
use crate::engine::{self, Tuning, Verdict};
use crate::policy::{Caller, Policy, Request};
use crate::store::Memory;

pub const MAX_REQUESTS: u64 = 10_000_000;
pub const COLUMNS: usize = 50;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Arrivals {
    /// Evenly spaced
    Steady,
    /// Each period of the incoming rate's requests all at once
    Bursty,
    /// At random, independently
    Poisson,
}

/// How replicas hold the allowance.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    Shared,
    Independent,
    Partitioned,
}

pub struct Simulation<'p> {
    /// It has one limit, with these numbers.
    pub policy: &'p Policy,
    pub quota: Quota,
    pub incoming: Rate,
    pub length: Duration,
    /// The share of the burst that is there at the start.
    pub fill: f64,
    pub arrivals: Arrivals,
    pub replicas: u32,
    /// The share of requests that goes to the first replica, if it is not an equal one.
    pub skew: Option<f64>,
    pub seed: u64,
}

#[derive(Serialize)]
pub struct Finding {
    /// Of all replicas together.
    pub burst: u64,
    pub rate_per_s: f64,
    pub bound: Bound,
    pub simulated: Simulated,
}

#[derive(Serialize)]
pub struct Bound {
    pub admitted: u64,
    pub refused: u64,
    /// When steady traffic has used up the burst; `None` if it never does.
    pub exhausted_after_s: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct Simulated {
    pub admitted: u64,
    pub refused: u64,
    pub delayed: u64,
    pub first_refusal_s: Option<f64>,
    /// The most that passed within any span of one period.
    pub most_in_one_period: usize,
    /// Admitted and refused, for each fiftieth of the time.
    pub timeline: Vec<[u64; 2]>,
}

fn per_second(rate: Rate) -> f64 {
    rate.count() as f64 / rate.period().as_secs_f64()
}

/// Whole units that `rate` brings in `span`.
fn units_in(rate: Rate, span: Duration) -> u128 {
    u128::from(micros(span)) * u128::from(rate.count()) / u128::from(rate.period_micros())
}

impl Simulation<'_> {
    pub fn requests(&self) -> u64 {
        units_in(self.incoming, self.length).try_into().unwrap_or(u64::MAX)
    }

    pub fn run(&self, sharing: Sharing) -> Finding {
        let copies = if sharing == Sharing::Independent { u64::from(self.replicas) } else { 1 };
        Finding {
            burst: self.quota.burst() * copies,
            rate_per_s: per_second(self.quota.rate()) * copies as f64,
            bound: self.bound(copies),
            simulated: self.play(sharing),
        }
    }

    fn initial(&self) -> u64 {
        (self.quota.burst() as f64 * self.fill).round() as u64
    }

    /// A window starts when its worst case does: so that its count is just spent at a boundary.
    fn start(&self) -> Timestamp {
        let boundary =
            self.quota.rate().window(Timestamp::EPOCH + Duration::from_secs(1_800_000_000)).end;
        let lead = self
            .incoming
            .time_for(self.quota.capacity())
            .min(self.length / 2)
            .min(self.quota.rate().period());
        if self.quota.algorithm().is_bucket() { boundary } else { boundary - lead }
    }

    fn bound(&self, copies: u64) -> Bound {
        let (rate, start) = (self.quota.rate(), self.start());
        let later = match self.quota.algorithm() {
            Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                units_in(rate, self.length * copies as u32)
                    + u128::from(self.quota.queue() * copies)
            }
            algorithm => {
                let first_turn = if algorithm == Algorithm::SlidingLog {
                    start + rate.period()
                } else {
                    rate.window(start).end
                };
                let turns =
                    micros((start + self.length).since(first_turn)).div_ceil(rate.period_micros());
                u128::from(turns) * u128::from(rate.count() * copies)
            }
        };
        let (initial, requests) = ((self.initial() + self.quota.queue()) * copies, self.requests());
        let admitted = (u128::from(self.initial() * copies) + later).min(requests.into()) as u64;
        let (inflow, refill) = (per_second(self.incoming), per_second(rate) * copies as f64);
        let drain = if self.quota.algorithm().is_bucket() { inflow - refill } else { inflow };
        Bound {
            admitted,
            refused: requests - admitted,
            exhausted_after_s: (inflow > refill).then(|| initial as f64 / drain),
        }
    }

    fn arrival_times(&self) -> impl Iterator<Item = Duration> {
        let (mut random, mut at) = (fastrand::Rng::with_seed(self.seed), 0.0);
        let count = if let Arrivals::Poisson = self.arrivals { u64::MAX } else { self.requests() };
        let times = (0..count).map(move |nth| match self.arrivals {
            Arrivals::Steady => self.incoming.time_for(nth),
            Arrivals::Bursty => self.incoming.time_for(nth - nth % self.incoming.count()),
            Arrivals::Poisson => {
                at -= (1.0 - random.f64()).ln() / per_second(self.incoming);
                Duration::try_from_secs_f64(at).unwrap_or(Duration::MAX)
            }
        });
        times.take_while(|time| *time < self.length)
    }

    fn play(&self, sharing: Sharing) -> Simulated {
        let (caller, headers) = (Caller::anonymous(Ipv4Addr::LOCALHOST.into()), HeaderMap::new());
        let plan = engine::plan(
            self.policy,
            &Tuning::default(),
            &Request::new(&Method::GET, "", "/", &headers),
            &caller,
        );
        let (start, stores) =
            (self.start(), if sharing == Sharing::Shared { 1 } else { self.replicas });
        let replica = |rank| {
            let share = if sharing == Sharing::Partitioned {
                Share { rank, instances: stores }
            } else {
                Share::WHOLE
            };
            let (memory, check) = (Memory::new(1), share.of(plan.checks.first()?)?.check);
            memory.charge(
                &[Check { cost: self.quota.burst() - self.initial(), ..check.clone() }],
                start,
            );
            Some((memory, [check]))
        };
        let replicas: Vec<_> = (0..stores).map(replica).collect();

        let mut result = Simulated { timeline: vec![[0; 2]; COLUMNS], ..Simulated::default() };
        let (mut random, mut recent) = (fastrand::Rng::with_seed(!self.seed), VecDeque::new());
        for (nth, time) in self.arrival_times().enumerate() {
            let target = match self.skew.filter(|_| replicas.len() > 1) {
                Some(skew) if random.f64() < skew => 0,
                Some(_) => random.usize(1..replicas.len()),
                None => nth % replicas.len(),
            };
            let verdict = replicas[target].as_ref().map(|(memory, checks)| {
                engine::decide(&plan, &memory.charge(checks, start + time))
            });
            let column = &mut result.timeline
                [(time.as_nanos() * COLUMNS as u128 / self.length.as_nanos()) as usize];
            if let Some(Verdict::Admit { delay, .. }) = verdict {
                (result.admitted, column[0]) = (result.admitted + 1, column[0] + 1);
                result.delayed += u64::from(!delay.is_zero());
                recent.push_back(time + delay);
                while recent
                    .pop_front_if(|then| *then + self.quota.rate().period() <= time + delay)
                    .is_some()
                {}
                result.most_in_one_period = result.most_in_one_period.max(recent.len());
            } else {
                (result.refused, column[1]) = (result.refused + 1, column[1] + 1);
                result.first_refusal_s.get_or_insert(time.as_secs_f64());
            }
        }
        result
    }
}
