//! Metric handles for one config, resolved ahead so that a request looks up no labels.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use prometheus::{Gauge, Histogram, IntCounter, IntCounterVec, IntGauge};
use tracing::info;

use super::limit_result::{limit_results, main_caller};
use super::log::Throttle;
use super::pseudonyms::Pseudonym;
use super::{ByResult, LimitResult, Metrics};
use crate::algorithm::Algorithm;
use crate::identity::IdentityResult;
use crate::limiter::{Decision, Verdict};
use crate::policy::{Caller, Limit, Policy};

pub struct Recorder {
    metrics: Arc<Metrics>,
    limits: Vec<LimitHandles>,
}

/// Only the series that this limit can move exist.
struct LimitHandles {
    results: ByResult<Option<IntCounter>>,
    remaining: Histogram,
    active_keys: IntGauge,
    junk_costs: Option<IntCounter>,
    factor: Option<Gauge>,
    shadow_denials: Throttle,
}

impl LimitHandles {
    fn new(metrics: &Metrics, limit: &Limit) -> Self {
        let name = [limit.name()];
        let possible = |result| match result {
            LimitResult::Allowed => true,
            LimitResult::Delayed => limit.algorithm == Algorithm::LeakyBucket,
            refusal => refusal == LimitResult::refusal(limit.mode),
        };
        let counter = |result: LimitResult| {
            metrics.decisions.with_label_values(&[result.name(), limit.name()])
        };
        let has_stated_costs = limit.costs.header.is_some();

        Self {
            results: ByResult::from_fn(|result| possible(result).then(|| counter(result))),
            remaining: metrics.remaining.with_label_values(&name),
            active_keys: metrics.active_keys.with_label_values(&name),
            junk_costs: has_stated_costs.then(|| metrics.junk_costs.with_label_values(&name)),
            factor: limit.adaptive.map(|_| metrics.adaptive_factor.with_label_values(&name)),
            shadow_denials: Throttle::new(),
        }
    }
}

impl Recorder {
    pub fn new(metrics: &Arc<Metrics>, policy: &Policy) -> Self {
        let handles = |limit| LimitHandles::new(metrics, limit);
        Self { limits: policy.all_limits().map(handles).collect(), metrics: metrics.clone() }
    }

    pub fn identity(&self, identity: &IdentityResult) {
        if identity.has_invalid_address {
            self.metrics.junk_addresses.inc();
        }
        if let Some(reason) = identity.rejection {
            self.metrics.credential_rejected(reason);
        }
    }

    pub fn decision(&self, decision: &Decision<'_>) {
        if !decision.reservation.charges().is_empty() {
            self.metrics.check_duration.observe(decision.store_time.as_secs_f64());
        }
        for (limit, charge) in decision.charges() {
            if let Some(status) = charge.result.status() {
                let left = status.remaining as f64 / charge.check.quota.capacity() as f64;
                self.limits[limit.index].remaining.observe(left);
            }
        }

        let mut gravest =
            matches!(decision.verdict, Verdict::Deny(_)).then_some(LimitResult::Refused);
        for (limit, caller, result) in limit_results(decision) {
            if let Some(counter) = &self.limits[limit.index].results[result] {
                counter.inc();
            }
            gravest = gravest.max(Some(result));
            if result.is_refusal() && !limit.is_enforced() {
                self.log_shadow_denial(limit, caller);
            }
        }
        if let Some(tenant) = &main_caller(decision).tenant {
            self.metrics.tenants.count(tenant, gravest.unwrap_or(LimitResult::Allowed));
        }
    }

    /// A sample, once a second for each limit. The access log has them all.
    fn log_shadow_denial(&self, limit: &Limit, caller: &Caller) {
        if self.limits[limit.index].shadow_denials.allows() {
            let Pseudonym { client, api_key, user, tenant, .. } =
                self.metrics.pseudonyms.of(caller);
            info!(limit = limit.name(), client, api_key, user, tenant, "would have refused");
        }
    }

    pub fn upstream_answered(&self, took: Duration) {
        self.metrics.upstream_duration.observe(took.as_secs_f64());
    }

    pub fn junk_cost(&self, limit: &Limit) {
        if let Some(counter) = &self.limits[limit.index].junk_costs {
            counter.inc();
        }
    }

    pub fn active_keys(&self, limit: &Limit, keys: usize) {
        self.limits[limit.index].active_keys.set(keys as i64);
    }

    pub fn adaptive_factor(&self, limit: &Limit, factor: f64) {
        if let Some(gauge) = &self.limits[limit.index].factor {
            gauge.set(factor);
        }
    }
}

/// Counts one route's responses. A status gets its series when it is first seen.
pub struct RouteRecorder {
    route: String,
    family: IntCounterVec,
    by_status: Box<[OnceLock<IntCounter>]>,
}

impl RouteRecorder {
    pub fn new(metrics: &Metrics, route: &str) -> Self {
        let by_status = (0..1000).map(|_| OnceLock::new()).collect();
        Self { route: route.into(), family: metrics.requests.clone(), by_status }
    }

    pub fn name(&self) -> &str {
        &self.route
    }

    pub fn response(&self, status: StatusCode) {
        if let Some(counter) = self.by_status.get(usize::from(status.as_u16())) {
            let labels = [&self.route, status.as_str()];
            counter.get_or_init(|| self.family.with_label_values(&labels)).inc();
        }
    }
}
