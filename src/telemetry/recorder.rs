//! Metric handles for one config, resolved ahead so that a request looks up no labels.

use std::sync::OnceLock;
use std::time::Duration;

use http::StatusCode;
use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge};

use super::Metrics;
use crate::algorithm::Answer;
use crate::engine::{Denial, Plan, Verdict};
use crate::policy::{Limit, Policy};

pub struct Recorder {
    limits: Vec<LimitHandles>,
    check_duration: Histogram,
    upstream_duration: Histogram,
}

struct LimitHandles {
    allowed: IntCounter,
    refused: IntCounter,
    remaining: Histogram,
    active_keys: IntGauge,
}

impl Recorder {
    pub fn new(metrics: &Metrics, policy: &Policy) -> Self {
        let handles = |limit: &Limit| LimitHandles {
            allowed: metrics.decisions.with_label_values(&["allowed", limit.name()]),
            refused: metrics.decisions.with_label_values(&["refused", limit.name()]),
            remaining: metrics.remaining.with_label_values(&[limit.name()]),
            active_keys: metrics.active_keys.with_label_values(&[limit.name()]),
        };
        Self {
            limits: policy.all_limits().map(handles).collect(),
            check_duration: metrics.check_duration.clone(),
            upstream_duration: metrics.upstream_duration.clone(),
        }
    }

    /// A limit that had room for a request which another one refused counts it as neither.
    pub fn decision(
        &self,
        plan: &Plan<'_>,
        answers: &[Answer],
        verdict: &Verdict<'_>,
        took: Duration,
    ) {
        if !answers.is_empty() {
            self.check_duration.observe(took.as_secs_f64());
        }
        if let Some(Denial::Limit(limit)) = plan.denial {
            self.limits[limit.index].refused.inc();
        }
        for ((limit, check), answer) in plan.limits.iter().zip(&plan.checks).zip(answers) {
            let handles = &self.limits[limit.index];
            if matches!(verdict, Verdict::Admit(_)) {
                handles.allowed.inc();
            } else if answer.refuses() {
                handles.refused.inc();
            }
            if let Some(outcome) = answer.outcome() {
                handles.remaining.observe(outcome.remaining as f64 / check.quota.capacity() as f64);
            }
        }
    }

    pub fn upstream_answered(&self, took: Duration) {
        self.upstream_duration.observe(took.as_secs_f64());
    }

    pub fn active_keys(&self, limit: &Limit, keys: usize) {
        self.limits[limit.index].active_keys.set(keys as i64);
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
