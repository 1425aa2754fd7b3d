//! What instances know of each other. Each sends a report with its heartbeat, and whichever is asked
//! reads them all.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracing::info;

use super::Admin;
use super::api::{Action, Actor, Dismiss, Instance, MissingInstance, Problem, Refusal, Who};
use super::health::is_due;
use super::instance_report::Report;
use crate::clock;
use crate::store::Unavailable;
use crate::store::redis::InstanceReport;

/// Heartbeats come faster than this after an outage, and then most have no report.
const MIN_REPORT_INTERVAL: Duration = Duration::from_millis(900);
const SILENT_AFTER: Duration = Duration::from_secs(5);

pub struct FleetReports {
    /// Ours comes first, and is fresh.
    pub reports: Vec<Report>,
    /// Why others may be missing.
    pub incomplete: Option<String>,
}

impl Admin {
    /// Sends a heartbeat if one is due, and returns whether it got through. Making its report also
    /// updates the metrics on health and the top callers, so that is done without Redis too.
    pub async fn heartbeat(&self) -> bool {
        let Some(redis) = self.store.redis() else { return self.report_if_due().is_some() };
        let report = || serde_json::to_string(&self.report_if_due()?).ok();
        let config = self.config();
        let limits = config.limiter.policy.all_limits().map(|limit| limit.id.hash());
        let took = redis.heartbeat(&self.name, self.draining.load(Relaxed), limits, report).await;
        if took.is_some() || redis.store.is_falling_back() {
            self.health.lock().redis_latency = took;
        }
        took.is_some()
    }

    pub(super) async fn fleet_reports(&self) -> FleetReports {
        let others = match self.store.redis() {
            Some(redis) => redis.reports_of_others().await,
            None => Ok(Vec::new()),
        };
        let incomplete = others.as_ref().err().map(ToString::to_string);
        let mut reports = vec![self.report()];
        for InstanceReport { text, age, .. } in others.unwrap_or_default() {
            if let Ok(mut report) = serde_json::from_str::<Report>(&text) {
                report.instance.silent = age > SILENT_AFTER;
                reports.push(report);
            }
        }
        FleetReports { reports, incomplete }
    }

    pub(super) async fn missing_instances(&self) -> Result<Vec<MissingInstance>, Unavailable> {
        let Some(redis) = self.store.redis() else { return Ok(Vec::new()) };
        let mut missing = Vec::new();
        for InstanceReport { id, text: name, age } in redis.missing_instances().await? {
            let last_seen = clock::now().unix_seconds().saturating_sub(age.as_secs());
            missing.push(MissingInstance { id, name, last_seen });
        }
        missing.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        Ok(missing)
    }

    pub(super) async fn dismiss(
        &self,
        Dismiss { name }: Dismiss,
        by: &Actor,
    ) -> Result<Vec<MissingInstance>, Problem> {
        let Some(redis) = self.store.redis() else { return Ok(Vec::new()) };
        let mut dismissed = self.missing_instances().await?;
        dismissed.retain(|instance| instance.name == name);
        for instance in &dismissed {
            redis.dismiss(&instance.id).await?;
            info!(actor = by.name, instance = name, "an operator dismissed a missing instance");
            self.audit.record(by, Action::Dismiss, None, name.clone(), None).await;
        }
        Ok(dismissed)
    }

    /// The caller's recent refusals across the fleet, the latest first.
    pub(super) async fn recent_refusals(&self, who: Option<&Who>) -> Vec<Refusal> {
        let Some(who) = who else { return Vec::new() };
        let reports = self.fleet_reports().await.reports;
        let refusals = reports.into_iter().flat_map(|report| report.refusals);

        let mut merged = Vec::<Refusal>::new();
        for new in refusals.filter(|refusal| refusal.caller.contains(who)) {
            match merged.iter_mut().find(|old| old.limit == new.limit && old.caller == new.caller) {
                Some(old) => {
                    old.count += new.count;
                    if new.last > old.last {
                        (old.last, old.plan) = (new.last, new.plan);
                    }
                }
                None => merged.push(new),
            }
        }
        merged.sort_by_key(|refusal| Reverse(refusal.last));
        merged
    }

    fn report_if_due(&self) -> Option<Report> {
        let is_due = is_due(&mut self.health.lock().last_report, MIN_REPORT_INTERVAL);
        is_due.then(|| self.report())
    }

    fn report(&self) -> Report {
        let (config, latency) = (self.config(), self.health.lock().redis_latency);
        let instance = Instance {
            id: self.id.clone(),
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            config_digest: config.digest.clone(),
            front_ends: self.front_ends.iter().map(ToString::to_string).collect(),
            started: self.started,
            redis_latency_ms: latency.map(|latency| latency.as_micros() as f64 / 1000.0),
            fallback: self.store.redis().is_some_and(|redis| redis.store.is_falling_back()),
            silent: false,
            draining: self.draining.load(Relaxed),
            problems: self.problems(),
            upstreams: self.upstream_addresses(),
        };
        self.top_callers.collect(clock::now());
        Report::new(instance, &config.limiter.policy, &self.top_callers)
    }
}
