//! What needs an operator's attention on this instance, for `status` and for the metrics.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::warn;

use super::Admin;
use super::api::UpstreamAddress;

/// A dashboard asks for the status every second or two, and the endpoints need not hear that often.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// How long `status` waits for its probes, which go on after that.
const PROBE_WAIT: Duration = Duration::from_secs(3);
/// Keeps the report that the fleet shares small.
const MAX_PROBLEMS: usize = 20;
const MAX_ADDRESSES: usize = 100;

/// Whether `interval` has passed since `last`, which then becomes now.
pub(super) fn is_due(last: &mut Option<Instant>, interval: Duration) -> bool {
    last.take_if(|last| last.elapsed() >= interval);
    let is_due = last.is_none();
    last.get_or_insert_with(Instant::now);
    is_due
}

impl Admin {
    pub const RECOVERY_INTERVAL: Duration = Duration::from_secs(2);

    /// Without requests, nothing else would notice that an upstream or an endpoint is back. To be
    /// called every [`Self::RECOVERY_INTERVAL`].
    pub async fn probe_failing(&self) {
        let config = self.config();
        tokio::join!(
            self.upstreams.probe(true),
            config.limiter.identity.probe_endpoints(true),
            self.probe_login()
        );
    }

    /// Without requests, nothing else would notice that an upstream or an endpoint has gone.
    pub(super) async fn probe_all(&self) {
        if !is_due(&mut self.health.lock().last_probe, PROBE_INTERVAL) {
            return;
        }
        let (upstreams, config) = (self.upstreams.clone(), self.config());
        let probing = tokio::spawn(async move {
            tokio::join!(upstreams.probe(false), config.limiter.identity.probe_endpoints(false));
        });
        let _ = timeout(PROBE_WAIT, probing).await;
    }

    /// Open connections go on working after a mistyped password, which would hide it until they close.
    async fn probe_login(&self) {
        let Some(redis) = self.store.redis() else { return };
        if !std::mem::take(&mut self.health.lock().is_login_unproven) {
            return;
        }
        let failure = redis.store.login_problem().await.map(|cause| cause.to_string());
        let health = &mut *self.health.lock();
        if let (Some(cause), None) = (&failure, &health.login_failure) {
            warn!(
                cause,
                "Redis rejects the reloaded credentials; only open connections still work"
            );
        }
        health.is_login_unproven |= failure.is_some();
        health.login_failure = failure;
    }

    /// Also brings their metrics up to date.
    pub(super) fn problems(&self) -> Vec<String> {
        let (metrics, mut problems) = (&self.metrics, Vec::new());
        {
            let health = self.health.lock();
            if let Some(error) = &health.reload_failure {
                problems
                    .push(format!("the last reload failed, so the old config is running: {error}"));
            }
            if let Some(cause) = &health.login_failure {
                problems.push(format!("Redis rejects the reloaded credentials: {cause}"));
            }
        }

        let mut state = self.state_problems();
        state.extend(
            self.history
                .failure()
                .map(|cause| format!("usage, events and the audit cannot be saved: {cause}")),
        );
        metrics.state_ok.set(state.is_empty().into());
        problems.extend(state);
        if let Some(cause) = self.access_log.as_ref().and_then(|log| log.failure()) {
            problems.push(format!("the access log cannot be written: {cause}"));
        }

        // A reload may have removed some of these.
        metrics.identity_source_up.reset();
        for health in self.config().limiter.identity.endpoint_health() {
            let is_up = health.problem.is_none();
            metrics.identity_source_up.with_label_values(&[health.source]).set(is_up.into());
            problems.extend(health.problem.map(String::from));
        }
        metrics.upstream_up.reset();
        let mut addresses = self.upstreams.addresses();
        for (upstream, problem) in self.upstreams.problems() {
            metrics.upstream_up.with_label_values(&[&upstream]).set(problem.is_none().into());
            if let Some(problem) = problem {
                problems.push(format!("the upstream {upstream} {problem}"));
                addresses.retain(|own| own.upstream != upstream);
            }
        }
        for UpstreamAddress { upstream, address, problem } in addresses {
            problems.extend(
                problem.map(|problem| format!("the upstream {upstream} at {address} {problem}")),
            );
        }
        problems.truncate(MAX_PROBLEMS);
        problems
    }

    /// Also brings their metric up to date.
    pub(super) fn upstream_addresses(&self) -> Vec<UpstreamAddress> {
        let (mut all, metric) = (self.upstreams.addresses(), &self.metrics.upstream_address_up);
        metric.reset();
        for UpstreamAddress { upstream, address, problem } in &all {
            metric.with_label_values(&[upstream, address]).set(problem.is_none().into());
        }
        all.sort_by_cached_key(|own| {
            (own.problem.is_none(), own.upstream.clone(), own.address.clone())
        });
        all.dedup();
        all.truncate(MAX_ADDRESSES);
        all
    }

    fn state_problems(&self) -> Vec<String> {
        let Some(saver) = &self.saver else { return Vec::new() };
        let failure = saver.failure().map(|cause| format!("the state cannot be saved: {cause}"));
        let damaged = saver.damaged_files().into_iter().map(|path| {
            format!("some saved state was damaged; delete {} once you have looked", path.display())
        });
        failure.into_iter().chain(damaged).collect()
    }
}
