//! Drives the limiter from logs, or from made-up traffic, on a clock of its own.

mod coverage;
pub mod read;
pub mod report;
mod required_burst;
pub mod simulate;
mod stats;
mod timeline;

use std::collections::BTreeMap;

use http::HeaderMap;
use http::header::{REFERER, USER_AGENT};

use self::coverage::Coverage;
use self::read::{Entry, LogFormat};
use self::stats::LimitStats;
use self::timeline::Timeline;
use crate::algorithm::{Check, CheckResult, Timestamp};
use crate::limiter::{Limiter, Verdict};
use crate::llm::ModelCall;
use crate::policy::{Body, Caller, Limit, Policy, ReadBody, Request};
use crate::store::MemoryStore;

pub struct Replay<'p> {
    policy: &'p Policy,
    limiter: &'p Limiter,
    /// The one limit is there only to measure by, because there is no config.
    observing: bool,
    memory: MemoryStore,
    /// Slots, by when their requests end.
    in_flight: BTreeMap<Timestamp, Vec<Check>>,
    headers: HeaderMap,
    wants_headers: bool,
    coverage: Coverage,
    limits: Vec<LimitStats>,
    timeline: Timeline,
    undecided: u64,
}

impl<'p> Replay<'p> {
    pub fn new(limiter: &'p Limiter, observing: bool) -> Self {
        let policy = &limiter.policy;
        Self {
            policy,
            limiter,
            observing,
            memory: MemoryStore::new(usize::MAX),
            in_flight: BTreeMap::new(),
            headers: HeaderMap::new(),
            wants_headers: policy
                .all_limits()
                .any(|limit| coverage::headers(limit).next().is_some()),
            coverage: Coverage::default(),
            limits: policy.all_limits().map(|limit| LimitStats::new(limit, observing)).collect(),
            timeline: Timeline::default(),
            undecided: 0,
        }
    }

    /// Returns whether the request would have been admitted; `None` if it never came to that.
    pub fn play(&mut self, entry: &Entry) -> Option<bool> {
        let now = entry.time;
        if let LogFormat::Tidegate { decided: false, .. } = entry.origin {
            self.undecided += 1;
            return None;
        }
        self.free_slots(now);

        let caller = self.caller(entry);
        if let LogFormat::Tidegate { blocked: true, .. } = entry.origin {
            self.timeline.count(now, false, false);
            return Some(false);
        }
        let request = Request::new(&entry.method, entry.host(), entry.target(), &self.headers);
        let body = entry.call.as_deref().map(|call| Ok(ReadBody::of_logged(call.clone())));
        let request = request.with_body(body.as_ref().map_or(Body::Unknown, Body::Read));
        let decision = self.limiter.check_at(&self.memory, &request, caller, now);
        let admitted = matches!(decision.verdict, Verdict::Admit { .. });

        for (limit, charge) in decision.charges() {
            let (check, cost) =
                (&charge.check, true_cost(self.policy, limit, &charge.check, entry));
            if let CheckResult::Counted(status) = charge.result
                && charge.is_open()
            {
                match entry.duration {
                    Some(duration) if check.is_slot() => {
                        let end = now + status.delay + duration;
                        self.in_flight.entry(end).or_default().push(check.clone());
                    }
                    _ => self.memory.settle(check, status.reset, cost, now),
                }
            }
            let caller = &decision.identity.callers.first;
            self.limits[limit.index].count(limit, check, cost, charge.result, caller, entry);
        }

        let denying =
            if let Verdict::Deny(denial) = decision.verdict { denial.limit() } else { None };
        for limit in denying.iter().chain(&decision.would_deny) {
            self.limits[limit.index].count_denial();
        }
        self.timeline.count(now, admitted, decision.shadow_denials().next().is_some());
        Some(admitted)
    }

    fn free_slots(&mut self, now: Timestamp) {
        while let Some(ended) = self.in_flight.first_entry().filter(|slots| *slots.key() <= now) {
            for check in ended.remove() {
                self.memory.settle(&check, now, 0, now);
            }
        }
    }

    /// Also leaves in `self.headers` what the log has of the request's headers.
    fn caller(&mut self, entry: &Entry) -> Caller {
        self.headers.clear();
        let logged = [
            (&self.limiter.identity.proxies.ip_header, entry.forwarded_for()),
            (&USER_AGENT, entry.user_agent().filter(|_| self.wants_headers)),
            (&REFERER, entry.referer().filter(|_| self.wants_headers)),
        ];
        for (name, value) in logged {
            if let Some(value) = value.and_then(|value| value.as_bytes().try_into().ok()) {
                self.headers.insert(name, value);
            }
        }
        let ip = if self.headers.is_empty() {
            entry.peer
        } else {
            self.limiter.identity.proxies.client(entry.peer, &self.headers).ip
        };
        self.coverage.count(entry, ip != entry.peer);
        Caller { ip, ..entry.names.as_deref().cloned().unwrap_or(Caller::anonymous(ip)) }
    }
}

/// What the charge came to once the upstream had answered.
fn true_cost(policy: &Policy, limit: &Limit, check: &Check, entry: &Entry) -> u64 {
    if check.is_slot() || entry.status.is_some_and(|status| limit.costs.is_refunded(status)) {
        return 0;
    }
    let stated = entry.stated_costs.iter().find(|(name, _)| name == limit.name());
    let priced = |call: &ModelCall| policy.prices.cost(limit.unit, &call.model, call.estimate);
    match stated {
        Some(&(_, stated)) if limit.costs.header.is_some() || limit.unit.is_metered() => stated,
        // Of a call that was refused, the log has only the estimate.
        None if limit.unit.is_metered() && entry.status.is_some() => {
            entry.call.as_deref().and_then(priced).unwrap_or(check.cost)
        }
        _ => check.cost,
    }
}
