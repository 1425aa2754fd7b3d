//! What a history admitted, and the most that the table of outages in docs/redis.md allows.
//!
//! Nothing here uses the product's arithmetic.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate::algorithm::{Algorithm, Check};
use tidegate::store::redis::{Op, Operation, Reply};

use super::history::{Change, FaultKind, HEAVY, History, LENGTH};

/// Instances go back to Redis at most this far apart.
const SWITCH_OVER: Duration = Duration::from_millis(400);
/// The others count a new instance within a heartbeat.
const COUNTED_AFTER: Duration = Duration::from_millis(1200);
const LOST_BY_A_CRASH: Duration = Duration::from_secs(2);

/// All but the last two fields are about the heavy caller.
#[derive(Default, PartialEq)]
pub struct Record {
    admissions: Vec<Admission>,
    /// It only grows: a refund, or a loss of data, takes nothing off.
    pub charged_in_redis: u64,
    /// What that was at each process's last reply.
    seen: BTreeMap<usize, u64>,
    /// The same when Redis lost its data, and what it had been charged by then.
    seen_at_loss: Option<(BTreeMap<usize, u64>, u64)>,
    caught_up: Vec<Duration>,
    /// What the table allows beyond the limit, by row.
    allowed: BTreeMap<&'static str, u64>,
    pub modest_admitted: u64,
    modest_refused_at: Option<Duration>,
}

#[derive(PartialEq)]
struct Admission {
    process: usize,
    at: Duration,
    ended: Duration,
    estimate: u64,
    cost: u64,
    is_local: bool,
}

impl Record {
    /// Returns the admission's number, if the heavy caller was admitted.
    pub fn on_decision(
        &mut self,
        process: usize,
        check: &Check,
        is_admitted: bool,
        is_local: bool,
        at: Duration,
    ) -> Option<usize> {
        match (check.caller == HEAVY, is_admitted) {
            (true, true) => {
                let (estimate, cost) = (check.cost, if check.settles { 0 } else { check.cost });
                self.admissions.push(Admission {
                    process,
                    at,
                    ended: LENGTH,
                    estimate,
                    cost,
                    is_local,
                });
                return Some(self.admissions.len() - 1);
            }
            (true, false) => {}
            (false, true) => self.modest_admitted += 1,
            (false, false) => _ = self.modest_refused_at.get_or_insert(at),
        }
        None
    }

    pub fn on_end(&mut self, admission: usize, cost: u64, now: Duration) {
        (self.admissions[admission].cost, self.admissions[admission].ended) = (cost, now);
    }

    pub fn on_stop(&mut self, process: usize, now: Duration) {
        for admission in self.admissions.iter_mut().filter(|own| own.process == process) {
            admission.ended = admission.ended.min(now);
        }
    }

    pub fn on_script(&mut self, op: &Op, reply: &Reply) {
        if op.operation != Operation::Charge || reply.status().unwrap().wait.is_none() {
            self.charged_in_redis += heavy_units(op);
        }
    }

    pub fn on_reply(&mut self, process: usize, op: &Op, charged: u64) {
        if op.check.caller == HEAVY
            && !matches!(op.operation, Operation::Restore { .. } | Operation::Ban(_))
        {
            self.seen.insert(process, charged);
        }
    }

    pub fn on_unanswered(&mut self, op: &Op) {
        self.allow("a call that is never answered", heavy_units(op));
    }

    pub fn on_caught_up(&mut self, now: Duration) {
        self.caught_up.push(now);
    }

    pub fn on_fault(&mut self, kind: FaultKind, replicated: u64) {
        match kind {
            FaultKind::FailedOver => {
                self.allow("what the replica had not received", self.charged_in_redis - replicated)
            }
            FaultKind::RestartedEmpty => {
                self.seen_at_loss = Some((self.seen.clone(), self.charged_in_redis))
            }
            _ => {}
        }
    }

    /// One of so many `instances` has lost Redis.
    pub fn on_outage(&mut self, process: usize, instances: u64, history: &History, now: Duration) {
        self.allow("one request for each instance", history.check.cost);
        if history.check.is_slot() {
            let held = self.sum(|own| own.process == process && own.ended > now);
            self.allow(
                "slots held beyond a share",
                held.saturating_sub(history.capacity() / instances),
            );
        } else {
            let spent = self.sum(|_| true).max(self.charged_in_redis);
            let missed = spent - self.seen.get(&process).copied().unwrap_or(0);
            self.allow("shares of what was missed", missed.min(history.capacity()) / instances);
        }
    }

    pub fn judge(&self, history: &History) -> Result<(), String> {
        if let Some(at) = self.modest_refused_at {
            return Err(format!("the modest caller was refused at {at:?}"));
        }
        let mut allowed = self.allowed.clone();
        let is_at_switch_over =
            |own: &Admission| self.caught_up.iter().any(|at| at.abs_diff(own.at) < SWITCH_OVER);
        allowed.insert(
            "the moment of going back",
            self.sum(|own| own.is_local && is_at_switch_over(own)),
        );
        allowed.insert("the shares of those cut off", self.shares_cut_off(history));
        allowed.insert("what no running instance had heard", self.unheard(history));
        allowed.insert(
            "a stop or a start",
            history.change.map_or(0, |change| self.for_change(change, history)),
        );
        allowed.retain(|_, units| *units > 0);

        let (peak, bound) =
            (self.peak(history), history.capacity() + allowed.values().sum::<u64>());
        if peak > bound {
            return Err(format!(
                "{peak} were in use at once, where {} and {allowed:?} are allowed",
                history.capacity()
            ));
        }
        Ok(())
    }

    /// The most that was in use at once, as the limit's algorithm sees it.
    pub fn peak(&self, history: &History) -> u64 {
        let (quota, rate) = (history.check.quota, history.check.quota.rate());
        let (mut peak, mut level, mut last) = (0, 0.0, Duration::ZERO);
        for (nth, Admission { at, cost, .. }) in self.admissions.iter().enumerate() {
            let earlier = self.admissions[..=nth].iter();
            // The simulated clock starts at a time that these periods do not all divide.
            let window =
                |at: &Duration| (1_800_000_000_000 + at.as_millis()) / rate.period().as_millis();
            let in_use = match quota.algorithm() {
                Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                    level = (level - (*at - last).as_secs_f64() * rate.per_second()).max(0.0)
                        + *cost as f64;
                    last = *at;
                    level as u64
                }
                Algorithm::FixedWindow | Algorithm::SlidingWindow => earlier
                    .filter(|other| window(&other.at) == window(at))
                    .map(|other| other.cost)
                    .sum(),
                Algorithm::SlidingLog => earlier
                    .filter(|other| other.at + rate.period() > *at)
                    .map(|other| other.cost)
                    .sum(),
                Algorithm::Concurrency => earlier.filter(|other| other.ended > *at).count() as u64,
            };
            peak = in_use.max(peak);
        }
        peak
    }

    fn shares_cut_off(&self, history: &History) -> u64 {
        let Some(fault) = history.faults.first() else { return 0 };
        let FaultKind::CutOff(cut_off) = fault.kind else { return 0 };
        let quota = history.check.quota;
        let span = self.caught_up_after(fault.end) - fault.start;
        let refill = if quota.algorithm().is_bucket() {
            quota.rate().per_second() * span.as_secs_f64()
        } else {
            0.0
        };
        (quota.capacity() + refill as u64).div_ceil(history.instances as u64) * cut_off as u64
    }

    fn unheard(&self, history: &History) -> u64 {
        let Some((seen, charged)) = &self.seen_at_loss else { return 0 };
        let restored = self.caught_up_after(history.faults[0].end);
        let has_stopped =
            history.change.and_then(|change| change.stop).is_some_and(|stop| stop < restored);
        let running =
            seen.iter().filter(|(process, _)| !has_stopped || **process != history.instances - 1);
        charged - running.map(|(_, seen)| *seen).max().unwrap_or(0)
    }

    fn for_change(&self, Change { stop, is_crash, start }: Change, history: &History) -> u64 {
        let (old, new) = (history.instances - 1, history.instances);
        let is_in_one_outage = |stop, start| {
            let mut outages =
                history.faults.iter().filter(|fault| !matches!(fault.kind, FaultKind::CutOff(_)));
            outages.any(|fault| fault.start <= stop && start < fault.end)
        };
        // A limit that recovers within 5 s is not saved.
        let is_saved = history.check.quota.rate().period() > LENGTH;
        if let Some((stop, start)) = stop.zip(start)
            && is_in_one_outage(stop, start)
            && is_saved
        {
            return self
                .sum(|own| own.process == old && is_crash && own.at + LOST_BY_A_CRASH > stop);
        }

        let unflushed = self.sum(|own| stop.is_some() && own.process == old && own.is_local);
        let overlaps = |start: Duration| {
            let mut outages =
                history.faults.iter().map(|fault| (fault.start, self.caught_up_after(fault.end)));
            outages.rfind(|(began, over)| *began < start + COUNTED_AFTER && start < *over)
        };
        let Some((_, over)) = start.and_then(overlaps) else { return unflushed };
        unflushed + self.sum(|own| own.process == new && own.at < over)
    }

    /// When the last instance went back to Redis, of those that did so after `time`.
    fn caught_up_after(&self, time: Duration) -> Duration {
        let first = self.caught_up.iter().find(|at| **at >= time);
        first.map_or(LENGTH, |first| *first + SWITCH_OVER)
    }

    fn sum(&self, wanted: impl Fn(&Admission) -> bool) -> u64 {
        self.admissions.iter().filter(|own| wanted(own)).map(|own| own.estimate).sum()
    }

    fn allow(&mut self, row: &'static str, units: u64) {
        *self.allowed.entry(row).or_default() += units;
    }
}

fn heavy_units(op: &Op) -> u64 {
    match op.operation {
        _ if op.check.caller != HEAVY => 0,
        Operation::Charge => op.check.cost,
        Operation::Add(units) => units,
        _ => 0,
    }
}
