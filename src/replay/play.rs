//! Takes a log's requests through the limits.

use std::io;

use http::HeaderMap;
use http::header::{REFERER, USER_AGENT};

use super::OfflineLimiter;
use super::callers::Sender;
use super::coverage::{self, Coverage};
use super::read::{Entry, LogOrigin};
use super::stats::{Fate, LimitStats};
use super::timeline::Timeline;
use crate::algorithm::MAX_UNITS;
use crate::identity::IdentityResult;
use crate::limiter::{Decision, Limiter, Verdict};
use crate::policy::{Body, Caller, Limit, Policy, ReadBody, Request};

pub struct Replay<'p> {
    limiter: OfflineLimiter<'p>,
    headers: HeaderMap,
    wants_headers: bool,
    results: Results<'p>,
}

pub(super) struct Results<'p> {
    pub policy: &'p Policy,
    pub coverage: Coverage,
    /// By the limit's index.
    pub limits: Vec<LimitStats>,
    pub timeline: Timeline,
    pub undecided: u64,
    pub blocked: u64,
    pub delayed: u64,
}

impl<'p> Replay<'p> {
    pub fn new(limiter: &'p Limiter) -> Self {
        let policy = &limiter.policy;
        Self {
            limiter: OfflineLimiter::new(limiter),
            headers: HeaderMap::new(),
            wants_headers: policy
                .all_limits()
                .any(|limit| coverage::headers(limit).next().is_some()),
            results: Results {
                policy,
                coverage: Coverage::default(),
                limits: policy.all_limits().map(LimitStats::new).collect(),
                timeline: Timeline::default(),
                undecided: 0,
                blocked: 0,
                delayed: 0,
            },
        }
    }

    /// Returns whether the request would have been admitted; `None` if it never came to that.
    pub fn play(&mut self, entry: &Entry) -> io::Result<Option<bool>> {
        if let LogOrigin::Tidegate { decided: false, .. } = entry.origin {
            self.results.undecided += 1;
            return Ok(None);
        }
        let (caller, policy) = (self.caller(entry), self.results.policy);
        if let LogOrigin::Tidegate { blocked: true, .. } = entry.origin {
            self.results.blocked += 1;
            self.results.timeline.count(entry.time, false, false);
            return Ok(Some(false));
        }

        let request = Request::new(&entry.method, entry.host(), entry.target(), &self.headers);
        let body = entry.call.as_deref().map(|call| Ok(ReadBody::of_logged(call.clone())));
        let request = request.with_body(body.as_ref().map_or(Body::Unknown, Body::Read));
        let decision = self.limiter.decide(
            &request,
            IdentityResult::of(caller),
            (entry.time, entry.duration.unwrap_or_default()),
            |limit| final_cost(policy, limit, entry),
        );
        self.results.count(&decision, &request, entry).map(Some)
    }

    pub(super) fn finish(mut self) -> Results<'p> {
        self.results.limits.iter_mut().for_each(|stats| stats.callers.drop_indexes());
        self.results
    }

    /// Also leaves in `self.headers` what the log has of the request's headers.
    fn caller(&mut self, entry: &Entry) -> Caller {
        let proxies = &self.limiter.limiter.identity.proxies;
        self.headers.clear();
        let logged = [
            (&proxies.ip_header, entry.forwarded_for()),
            (&USER_AGENT, self.wants_headers.then(|| entry.user_agent()).flatten()),
            (&REFERER, self.wants_headers.then(|| entry.referer()).flatten()),
        ];
        for (name, value) in logged {
            if let Some(value) = value.and_then(|value| value.as_bytes().try_into().ok()) {
                self.headers.insert(name, value);
            }
        }
        let ip = if self.headers.is_empty() {
            entry.peer
        } else {
            proxies.client(entry.peer, &self.headers).ip
        };
        self.results.coverage.count(entry, ip);
        Caller { ip, ..entry.names.as_deref().cloned().unwrap_or(Caller::anonymous(ip)) }
    }
}

impl Results<'_> {
    fn count(
        &mut self,
        decision: &Decision<'_>,
        request: &Request<'_>,
        entry: &Entry,
    ) -> io::Result<bool> {
        let (caller, all) = (&decision.identity.callers.first, decision.reservation.charges());
        let is_admitted = matches!(decision.verdict, Verdict::Admit { .. });
        for own in all.chunk_by(|one, next| one.limit == next.limit) {
            let limit = self.policy.limit_at(own[0].limit);
            let mut others =
                all.iter().filter(|other| other.limit != limit.index && other.check.enforced);
            let fate = Fate {
                estimate: priced(self.policy, limit, entry),
                final_cost: final_cost(self.policy, limit, entry),
                is_refused_by_another: others.any(|other| other.result.refuses()),
            };
            let sender = Sender { key: &limit.key, caller, request, entry };
            self.limits[limit.index].count(limit, own, &sender, &fate)?;
        }

        let denial =
            if let Verdict::Deny(denial) = decision.verdict { Some(denial.limit()) } else { None };
        for limit in denial.iter().flatten().chain(&decision.would_deny) {
            self.limits[limit.index].count_denial(&Sender {
                key: &limit.key,
                caller,
                request,
                entry,
            })?;
        }
        self.blocked += u64::from(matches!(denial, Some(None)));
        self.delayed += u64::from(!decision.verdict.delay().is_zero());
        self.timeline.count(entry.time, is_admitted, decision.shadow_denials().next().is_some());
        Ok(is_admitted)
    }
}

/// The logged tokens, in the unit of a limit on tokens or dollars.
fn priced(policy: &Policy, limit: &Limit, entry: &Entry) -> Option<u64> {
    let call = entry.call.as_deref().filter(|_| limit.unit.is_metered())?;
    policy.prices.cost(limit.unit, &call.model, call.estimate).map(|cost| cost.min(MAX_UNITS))
}

/// What the upstream's answer made of the charge, if it changed it.
fn final_cost(policy: &Policy, limit: &Limit, entry: &Entry) -> Option<u64> {
    if entry.status.is_some_and(|status| limit.costs.is_refunded(status)) {
        return Some(0);
    }
    match entry.stated_costs.iter().find(|(name, cost)| name == limit.name() && *cost <= MAX_UNITS)
    {
        Some(&(_, stated)) if limit.costs.header.is_some() || limit.unit.is_metered() => {
            Some(stated)
        }
        // Of a call that was refused, the log has only the estimate.
        _ => entry.status.and_then(|_| priced(policy, limit, entry)),
    }
}
