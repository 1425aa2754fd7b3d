//! Tells the adaptive limits how the upstream is doing.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use tokio::time::Instant;

use super::upstream::BodyKind;
use super::upstream::{Outbound, Phase, Progress, UpstreamError, kept_waiting};
use crate::algorithm::{AdaptiveController, Sample};
use crate::limiter::{Decision, Limiter};

/// The adaptive limits that a request came under.
pub struct AdaptiveFeedback {
    /// Each with its target for latency, the lowest first.
    controllers: Vec<(Option<Duration>, Arc<AdaptiveController>)>,
    upload: Option<Arc<Progress>>,
}

impl AdaptiveFeedback {
    /// `None` if it came under none.
    pub fn of(decision: &Decision<'_>, limiter: &Limiter, request: &Outbound<'_>) -> Option<Self> {
        if !limiter.policy.adapts {
            return None;
        }
        let watching = decision.charges().filter_map(|(limit, _)| {
            Some((limit.adaptive?.latency, limiter.overrides.controller(limit)?.clone()))
        });
        let mut controllers: Vec<_> = watching.collect();
        controllers.sort_by_key(|(latency, controller)| {
            (latency.unwrap_or(Duration::MAX), Arc::as_ptr(controller))
        });
        // A limit can have several buckets for one request.
        controllers.dedup_by_key(|(_, controller)| Arc::as_ptr(controller));
        (!controllers.is_empty()).then(|| Self { controllers, upload: request.progress() })
    }

    /// Tells each controller how `forwarding` goes.
    pub async fn watch(
        self,
        mut forwarding: Pin<&mut impl Future<Output = Result<Response<BodyKind>, UpstreamError>>>,
    ) -> Result<Response<BodyKind>, UpstreamError> {
        self.controllers.iter().for_each(|(_, controller)| controller.record(Sample::Sent));
        let (sent, mut missed, mut early) = (Instant::now(), 0, None);
        for (latency, controller) in &self.controllers {
            let Some(latency) = *latency else { break };
            early = tokio::select! {
                biased;
                result = &mut forwarding => Some(result),
                () = Box::pin(kept_waiting(self.upload.as_deref(), sent, latency)) => None,
            };
            if early.is_some() {
                break;
            }
            controller.record(Sample::Slow);
            missed += 1;
        }
        let result = match early {
            Some(result) => result,
            None => forwarding.await,
        };
        // An upstream may hang up on a client that stalls.
        let stalled = self.upload.is_some_and(|upload| upload.phase() == Phase::WaitingForClient);
        let failed = match &result {
            Ok(response) => response.status().is_server_error(),
            Err(failure) => failure.is_upstream_fault() && !stalled,
        };
        for (nth, (_, controller)) in self.controllers.iter().enumerate() {
            controller.record(Sample::Answered { slow: nth < missed, failed });
        }
        result
    }
}
