//! Plays a history. It drives each fallback as `src/store/redis/handle/` does.

use std::collections::BTreeMap;
use std::future::pending;
use std::time::Duration;

use fastrand::Rng;
use tidegate::algorithm::{CallerKey, Check, Share, Timestamp};
use tidegate::store::redis::fallback::TICK;
use tidegate::store::redis::{CallError, PendingReply};
use tidegate::store::{Charge, admits};
use tidegate::usage::Totals;

use super::bounds::Record;
use super::history::{Change, FaultKind, HEAVY, History, LENGTH, MODEST, Routing, TRAFFIC_STARTS};
use super::network::{Call, CallResult, Network};
use super::process::{Process, SavedState};
use super::redis::RedisModel;
use super::usage::UsageSender;

const EPOCH: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);
const REPLICATION_LAG: Duration = Duration::from_millis(500);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub history: History,
    /// Those that have stopped keep their place.
    pub processes: Vec<Process>,
    pub network: Network,
    pub record: Record,
    now: Duration,
    /// By time, and then in the order in which they were made.
    events: BTreeMap<(Duration, u64), Event>,
    events_made: u64,
    rng: Rng,
    requests: Vec<Request>,
    saved: Option<SavedState>,
}

struct Request {
    process: usize,
    charges: [Charge; 1],
    /// Its place in the record, once it has been admitted.
    admission: Option<usize>,
}

impl World {
    pub fn play(history: History) -> Record {
        let mut world = Self {
            rng: Rng::with_seed(!history.seed),
            history,
            processes: Vec::new(),
            network: Network::default(),
            record: Record::default(),
            now: Duration::ZERO,
            events: BTreeMap::new(),
            events_made: 0,
            requests: Vec::new(),
            saved: None,
        };
        world.schedule();
        while let Some(((time, _), event)) =
            world.events.pop_first().filter(|((time, _), _)| *time < LENGTH)
        {
            world.now = time;
            event(&mut world);
        }
        world.judge_usage().unwrap();
        world.record
    }

    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + 'static) {
        self.events_made += 1;
        self.events.insert((self.now + delay, self.events_made), Box::new(event));
    }

    pub fn redis_time(&self) -> Timestamp {
        EPOCH + self.now
    }

    pub fn time_of(&self, process: usize) -> Timestamp {
        self.redis_time() + self.processes[process].clock_skew
    }

    fn schedule(&mut self) {
        (0..self.history.instances).for_each(|_| self.start_process());
        self.after(TRAFFIC_STARTS, |world| world.send_heavy(0));
        self.after(TRAFFIC_STARTS, Self::send_modest);

        for fault in self.history.faults.clone() {
            self.after(fault.start - REPLICATION_LAG, move |world| {
                let (replica, replicated) =
                    (world.network.redis.clone(), world.record.charged_in_redis);
                world.after(REPLICATION_LAG, move |world| {
                    world.begin_fault(fault.kind);
                    world.record.on_fault(fault.kind, replicated);
                    match fault.kind {
                        FaultKind::RestartedEmpty => world.network.redis = RedisModel::default(),
                        FaultKind::FailedOver => world.network.redis = replica,
                        _ => {}
                    }
                });
            });
            self.after(fault.end, Self::end_fault);
        }

        let Some(Change { stop, is_crash, start }) = self.history.change else { return };
        let last = self.history.instances - 1;
        if let Some(stop) = stop {
            let last_save = if is_crash { stop - SAVE_INTERVAL } else { stop };
            self.after(stop, move |world| world.stop_process(last, is_crash));
            self.after(last_save, move |world| {
                world.saved = Some(world.processes[last].save(world.time_of(last)))
            });
        }
        if let Some(start) = start {
            self.after(start, Self::start_process);
        }
    }

    fn start_process(&mut self) {
        let (process, instances) = (self.processes.len(), self.history.instances as u32);
        let share = Share { rank: self.rng.u32(..instances), instances };
        // A restart is on the same machine, and so has the same clock.
        let clock_skew = match (&self.saved, self.processes.last()) {
            (Some(_), Some(stopped)) => stopped.clock_skew,
            _ => self.history.clock_skew.mul_f64(self.rng.f64()),
        };
        let stopped = self.processes.last().filter(|_| self.saved.is_some());
        let disk = stopped.and_then(|stopped| Some(stopped.usage.as_ref()?.disk.clone()));
        let usage = self.history.records_usage().then(|| {
            UsageSender::new(disk.unwrap_or_else(|| tidegate::history::History::new(None, true)))
        });
        self.processes.push(Process {
            usage,
            ..Process::new(format!("{:016x}", self.rng.u64(..)), share, clock_skew)
        });
        if let Some(saved) = self.saved.take() {
            self.processes[process].restore(&saved, self.time_of(process));
        }

        self.try_to_connect(process, false);
        if self.processes[process].connection.is_none() {
            self.on_outage(process);
        }
        self.send_heartbeat(process);
        self.flush_at_once(process);
        let first_tick = TICK.mul_f64(self.rng.f64());
        self.after(first_tick, move |world| world.tick(process));
        self.after(first_tick, move |world| world.flush_usage(process));
    }

    fn stop_process(&mut self, process: usize, is_crash: bool) {
        for request in 0..self.requests.len() {
            if self.requests[request].process == process && !is_crash {
                self.end_request(request);
            }
        }
        if !is_crash && self.fault_of(process).is_none() {
            self.flush_at_once(process);
            let now = self.redis_time();
            self.network.redis.heartbeat(&self.processes[process].id, None, now);
        }
        let own = &mut self.processes[process];
        own.usage.iter_mut().for_each(|usage| usage.stop(&own.id, is_crash, self.now));
        own.is_running = false;
        self.record.on_stop(process, self.now);
    }

    /// A start and a stop wait for this, so here it takes no time.
    fn flush_at_once(&mut self, process: usize) {
        if self.processes[process].connection.is_none() {
            return;
        }
        let (mut flush, now) =
            (self.processes[process].fallback.start_flush_now(), self.time_of(process));
        for op in self.processes[process].fallback.next_batch(&mut flush, |_| true, now) {
            let reply = self.run_script(process, std::slice::from_ref(&op));
            self.processes[process].fallback.on_flushed(op, &Ok(reply), now);
        }
    }

    fn tick(&mut self, process: usize) {
        let (now, own) = (self.time_of(process), &mut self.processes[process]);
        if !own.is_running {
            return;
        }
        own.ticks += 1;
        let (ticks, was_catching_up) = (own.ticks, own.was_catching_up);
        match own.connection {
            None if ticks % 3 == 0 => self.try_to_connect(process, true),
            Some(_) if ticks % 10 == 0 => self.call(process, Call::Marker),
            _ => {}
        }

        let own = &mut self.processes[process];
        own.was_catching_up = own.fallback.is_catching_up();
        let is_catching_up = own.was_catching_up;
        if was_catching_up && !is_catching_up {
            self.record.on_caught_up(self.now);
        }
        if was_catching_up || is_catching_up || ticks % 10 == 0 {
            for renewal in own.leases.renewals(was_catching_up || is_catching_up, now) {
                self.call(process, Call::Renew(renewal));
            }
        }

        let own = &mut self.processes[process];
        if own.flush.is_none() {
            own.flush = own.fallback.start_flush(now);
            self.continue_flush(process);
        }
        self.send_heartbeat(process);
        self.after(TICK, move |world| world.tick(process));
    }

    fn send_heartbeat(&mut self, process: usize) {
        let (now, own) = (self.time_of(process), &mut self.processes[process]);
        if !own.is_heartbeat_out
            && let Some(phase) = own.fallback.start_heartbeat(now)
        {
            own.is_heartbeat_out = true;
            self.call(process, Call::Heartbeat(phase));
        }
    }

    fn continue_flush(&mut self, process: usize) {
        let (now, own) = (self.time_of(process), &mut self.processes[process]);
        let batch = match (&mut own.flush, own.connection) {
            (Some(flush), Some(_)) => own.fallback.next_batch(flush, |_| true, now),
            _ => Vec::new(),
        };
        if batch.is_empty() {
            own.flush = None;
            return;
        }
        own.flushes_out = batch.len();
        let delay = std::mem::take(&mut own.report_delay);
        self.after(delay, move |world| {
            if world.processes[process].is_running {
                batch.into_iter().for_each(|op| world.call(process, Call::Flush(op)));
            }
        });
    }

    pub fn on_outage(&mut self, process: usize) {
        let delays = &self.history.report_delays;
        self.processes[process].report_delay = delays[process % delays.len()];
        let instances = self.processes[process].fallback.share().instances;
        self.record.on_outage(process, instances.into(), &self.history, self.now);
    }

    pub fn on_result(&mut self, process: usize, call: Call, result: CallResult) {
        let (now, own) = (self.time_of(process), &mut self.processes[process]);
        if !own.is_running {
            return;
        }
        if let Call::Usage(batch) = &call {
            return self.on_usage_result(process, batch, &result);
        }
        let (is_late, is_final) =
            (matches!(result, CallResult::LateReply(_)), !matches!(result, CallResult::TimedOut));
        let result = match result {
            CallResult::Marker(marker) => {
                own.fallback.on_marker(marker, false, now);
                return;
            }
            CallResult::Heartbeat(reply) => {
                own.is_heartbeat_out = false;
                return own.fallback.on_heartbeat(Some(&reply), now);
            }
            CallResult::Reply(reply) | CallResult::LateReply(reply) => Ok(reply),
            CallResult::NotSent | CallResult::UsageAdded => Err(CallError::NotSent),
            CallResult::OutcomeUnknown => Err(CallError::OutcomeUnknown),
            CallResult::TimedOut => Err(CallError::Late(PendingReply::new(pending()))),
        };

        match call {
            Call::Charge(_, ops) if is_late => own.fallback.on_late_reply(&ops, &result.unwrap()),
            Call::Charge(request, ops) => {
                own.fallback.on_reply(
                    &mut self.requests[request].charges,
                    &own.leases,
                    &result,
                    now,
                );
                if let Err(CallError::OutcomeUnknown) = result {
                    self.record.on_unanswered(&ops[0]);
                }
                self.continue_request(request);
            }
            Call::Settle(op) if is_final => own.fallback.on_settled(op, &result, now),
            Call::Flush(op) => {
                if let Err(CallError::OutcomeUnknown | CallError::Late(_)) = result {
                    self.record.on_unanswered(&op);
                }
                if is_final {
                    own.fallback.on_flushed(op, &result, now);
                }
                if let Some(flush) = own.flush.as_mut().filter(|_| !is_late) {
                    if result.is_err() {
                        flush.on_failure();
                    }
                    own.flushes_out -= 1;
                    if own.flushes_out == 0 {
                        self.continue_flush(process);
                    }
                }
            }
            Call::Heartbeat(_) => {
                own.is_heartbeat_out = false;
                own.fallback.on_heartbeat(None, now);
            }
            Call::Settle(_) | Call::Renew(_) | Call::Marker | Call::Usage(_) => {}
        }
    }

    fn send_heavy(&mut self, nth: usize) {
        let (_, routing) =
            *self.history.routing.iter().rfind(|(from, _)| *from <= self.now).unwrap();
        match routing {
            Routing::Even => self.begin_request(HEAVY, nth),
            Routing::To(instance) => self.begin_request(HEAVY, instance),
            Routing::Random => {
                let instance = self.rng.usize(..1000);
                self.begin_request(HEAVY, instance);
            }
            Routing::Nowhere => {}
        }
        self.after(self.history.gap, move |world| world.send_heavy(nth + 1));
    }

    fn send_modest(&mut self) {
        let Some(gap) = self.history.modest_gap() else { return };
        // All of a caller's requests on one instance are the hardest case for a share.
        let instance = if self.history.seed.is_multiple_of(2) { 0 } else { self.rng.usize(..1000) };
        self.begin_request(MODEST, instance);
        self.after(gap, Self::send_modest);
    }

    fn begin_request(&mut self, caller: CallerKey, instance: usize) {
        let running: Vec<_> =
            (0..self.processes.len()).filter(|&nth| self.processes[nth].is_running).collect();
        let Some(&process) = running.get(instance % running.len().max(1)) else { return };
        let mut charges = [Charge::new(Check { caller, ..self.history.check.clone() }, 0, 0)];
        self.processes[process].fallback.begin(&mut charges, |_| true, self.time_of(process));
        self.requests.push(Request { process, charges, admission: None });
        self.continue_request(self.requests.len() - 1);
    }

    fn continue_request(&mut self, request: usize) {
        let process = self.requests[request].process;
        let (now, own, charges) =
            (self.time_of(process), &self.processes[process], &mut self.requests[request].charges);
        if let Some((ops, _)) = own.fallback.next_call(charges, &own.leases, false) {
            return self.call(process, Call::Charge(request, ops));
        }
        let mut is_local = false;
        let refunds = own.fallback.finish(charges, &own.leases, |_| is_local = true, now);
        assert!(refunds.is_empty(), "a request with one check has nothing to give back");

        let (check, is_admitted) = (charges[0].check.clone(), admits(charges));
        self.requests[request].admission =
            self.record.on_decision(process, &check, is_admitted, is_local, self.now);
        if !is_admitted {
            self.add_usage(process, Totals { refused: 1, ..Totals::default() });
        }
        let takes = self.history.request_time.mul_f64(0.5 + self.rng.f64() / 2.0);
        self.after(if check.settles { takes } else { Duration::ZERO }, move |world| {
            world.end_request(request)
        });
    }

    fn end_request(&mut self, request: usize) {
        let process = self.requests[request].process;
        let (now, own) = (self.time_of(process), &self.processes[process]);
        let Request { charges: [charge], admission, .. } = &mut self.requests[request];
        if !own.is_running || !charge.is_open() {
            return;
        }
        let estimate = charge.default_cost();
        let cost = if charge.check.settles { self.rng.u64(..=estimate) } else { estimate };
        if let Some(admission) = *admission {
            self.record.on_end(admission, cost, self.now);
        }
        if let Some(op) = own.fallback.settle(charge, cost, &own.leases, now) {
            self.call(process, Call::Settle(op));
        }
        self.add_usage(process, Totals { requests: 1, refused: 0, units: cost });
    }

    fn add_usage(&mut self, process: usize, totals: Totals) {
        self.processes[process].usage.iter_mut().for_each(|usage| usage.add(totals, self.now));
    }
}
