//! Calls on their way to Redis and back, with the timeouts and the circuit breaker of the transport.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tidegate::store::redis::fallback::{HeartbeatReply, Phase};
use tidegate::store::redis::{Marker, Op, Ops, Reply};
use tidegate::usage::outbox::Batch;

use super::history::FaultKind;
use super::redis::RedisModel;
use super::world::World;

const ONE_WAY: Duration = Duration::from_micros(500);
const SLOW: Duration = Duration::from_millis(300);
const TIMEOUT: Duration = Duration::from_millis(200);
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Call {
    /// With the number of the request that waits for it.
    Charge(usize, Ops),
    Settle(Op),
    Flush(Op),
    Renew(Op),
    Marker,
    Heartbeat(Phase),
    Usage(Rc<Batch>),
}

pub enum CallResult {
    Reply(Reply),
    Marker(Marker),
    Heartbeat(HeartbeatReply),
    UsageAdded,
    NotSent,
    OutcomeUnknown,
    TimedOut,
    /// After `TimedOut`.
    LateReply(Reply),
}

struct CallOut {
    process: usize,
    call: Call,
    has_timed_out: bool,
}

#[derive(Default)]
pub struct Network {
    pub redis: RedisModel,
    pub fault: Option<FaultKind>,
    /// Counts the starts of Redis. A connection does not outlive one.
    run: u32,
    calls: BTreeMap<u64, CallOut>,
    calls_made: u64,
    /// What a frozen Redis runs once it thaws.
    backlog: Vec<u64>,
}

impl World {
    pub fn call(&mut self, process: usize, call: Call) {
        let is_heartbeat = matches!(call, Call::Heartbeat(_));
        let is_connected = self.processes[process].connection == Some(self.network.run);
        // A Redis that is too slow for requests still takes heartbeats.
        if !(is_connected || (is_heartbeat && self.network.fault == Some(FaultKind::Slow))) {
            self.open_circuit(process);
            return self.on_result(process, call, CallResult::NotSent);
        }

        let id = self.network.calls_made;
        self.network.calls_made += 1;
        self.network.calls.insert(id, CallOut { process, call, has_timed_out: false });
        self.after(ONE_WAY, move |world| world.arrive(id));
        self.after(if is_heartbeat { HEARTBEAT_TIMEOUT } else { TIMEOUT }, move |world| {
            if is_heartbeat {
                world.end_call(id, CallResult::OutcomeUnknown);
            } else if world.network.calls.get(&id).is_some_and(|out| !out.has_timed_out) {
                world.open_circuit(process);
            }
        });
    }

    pub fn try_to_connect(&mut self, process: usize, after_outage: bool) {
        if self.fault_of(process).is_none() {
            let marker = self.network.redis.write_marker(self.redis_time());
            self.processes[process].connection = Some(self.network.run);
            self.processes[process].fallback.on_marker(marker, after_outage, self.time_of(process));
        }
    }

    pub fn begin_fault(&mut self, kind: FaultKind) {
        self.network.fault = Some(kind);
        if let FaultKind::Restarted | FaultKind::RestartedEmpty | FaultKind::FailedOver = kind {
            self.network.run += 1;
            for id in self.network.calls.keys().copied().collect::<Vec<_>>() {
                self.end_call(id, CallResult::OutcomeUnknown);
            }
        }
    }

    pub fn end_fault(&mut self) {
        self.network.fault = None;
        for id in std::mem::take(&mut self.network.backlog) {
            self.arrive(id);
        }
    }

    pub fn fault_of(&self, process: usize) -> Option<FaultKind> {
        match self.network.fault {
            Some(FaultKind::CutOff(first)) if process >= first => None,
            fault => fault,
        }
    }

    /// Every call of the script that is out times out with the first.
    fn open_circuit(&mut self, process: usize) {
        if self.processes[process].connection.take().is_none() {
            return;
        }
        self.on_outage(process);
        let mut timed_out = Vec::new();
        for out in self.network.calls.values_mut().filter(|out| out.process == process) {
            if !out.has_timed_out && !matches!(out.call, Call::Heartbeat(_)) {
                out.has_timed_out = true;
                timed_out.push(out.call.clone());
            }
        }
        for call in timed_out {
            self.on_result(process, call, CallResult::TimedOut);
        }
    }

    fn arrive(&mut self, id: u64) {
        let Some(CallOut { process, call, .. }) = self.network.calls.get(&id) else { return };
        let (process, call, now) = (*process, call.clone(), self.redis_time());
        let way_back = match self.fault_of(process) {
            None => ONE_WAY,
            Some(FaultKind::Slow) => SLOW,
            Some(FaultKind::Frozen) => return self.network.backlog.push(id),
            Some(FaultKind::OutOfMemory) => {
                self.end_call(id, CallResult::NotSent);
                return self.open_circuit(process);
            }
            Some(_) => return,
        };

        let redis = &mut self.network.redis;
        let result = match call {
            Call::Usage(batch) => {
                redis.usage.add(&batch);
                CallResult::UsageAdded
            }
            Call::Marker => CallResult::Marker(redis.write_marker(now)),
            Call::Heartbeat(phase) => CallResult::Heartbeat(redis.heartbeat(
                &self.processes[process].id,
                Some(phase),
                now,
            )),
            Call::Charge(_, ops) => CallResult::Reply(self.run_script(process, &ops)),
            Call::Settle(op) | Call::Flush(op) | Call::Renew(op) => {
                CallResult::Reply(self.run_script(process, &[op]))
            }
        };
        let charged = self.record.charged_in_redis;
        self.after(way_back, move |world| {
            world.note_reply(id, process, charged);
            world.end_call(id, result);
        });
    }

    fn note_reply(&mut self, id: u64, process: usize, charged: u64) {
        let op = match self.network.calls.get(&id).filter(|out| !out.has_timed_out) {
            Some(CallOut { call: Call::Charge(_, ops), .. }) => &ops[0],
            Some(CallOut { call: Call::Settle(op) | Call::Flush(op), .. }) => op,
            _ => return,
        };
        self.record.on_reply(process, op, charged);
    }

    pub fn run_script(&mut self, process: usize, ops: &[Op]) -> Reply {
        let reply = self.network.redis.run(process as u64 + 1, ops, self.redis_time());
        self.record.on_script(&ops[0], &reply);
        reply
    }

    fn end_call(&mut self, id: u64, result: CallResult) {
        let Some(CallOut { process, call, has_timed_out }) = self.network.calls.remove(&id) else {
            return;
        };
        match result {
            result if !has_timed_out => self.on_result(process, call, result),
            CallResult::Reply(reply) => self.on_result(process, call, CallResult::LateReply(reply)),
            _ => {}
        }
    }
}
