//! Tells the adaptive limits how the upstream is doing.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use tokio::time::Instant;

use super::reply::Content;
use super::snapshot::Snapshot;
use super::upstream::{Failure, Outbound, Phase, Progress, kept_waiting};
use crate::algorithm::{Dial, Sample};
use crate::engine::Plan;

/// The adaptive limits that a request came under.
pub struct Watchers {
    /// Each with its target for latency, the most impatient first.
    dials: Vec<(Option<Duration>, Arc<Dial>)>,
    upload: Option<Arc<Progress>>,
}

impl Watchers {
    pub fn of(plan: &Plan<'_>, snapshot: &Snapshot, request: &Outbound<'_>) -> Self {
        let watching = plan.limits.iter().filter_map(|limit| {
            Some((limit.adaptive?.latency, snapshot.tuning.dial(limit)?.clone()))
        });
        let mut dials: Vec<_> = watching.collect();
        dials.sort_by_key(|(latency, dial)| (latency.unwrap_or(Duration::MAX), Arc::as_ptr(dial)));
        // A limit can have several buckets in one plan.
        dials.dedup_by_key(|(_, dial)| Arc::as_ptr(dial));
        Self { dials, upload: request.progress() }
    }

    /// Tells each dial how `forwarding` goes.
    pub async fn watch(
        self,
        mut forwarding: Pin<&mut impl Future<Output = Result<Response<Content>, Failure>>>,
    ) -> Result<Response<Content>, Failure> {
        if self.dials.is_empty() {
            return forwarding.await;
        }
        self.dials.iter().for_each(|(_, dial)| dial.record(Sample::Sent));
        let (sent, mut missed, mut early) = (Instant::now(), 0, None);
        for (latency, dial) in &self.dials {
            let Some(latency) = *latency else { break };
            early = tokio::select! {
                biased;
                result = &mut forwarding => Some(result),
                () = Box::pin(kept_waiting(self.upload.as_deref(), sent, latency)) => None,
            };
            if early.is_some() {
                break;
            }
            dial.record(Sample::Slow);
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
            Err(failure) => failure.is_upstreams() && !stalled,
        };
        for (nth, (_, dial)) in self.dials.iter().enumerate() {
            dial.record(Sample::Answered { slow: nth < missed, failed });
        }
        result
    }
}
