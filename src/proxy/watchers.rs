//! Tells the adaptive limits how the upstream is doing.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use tokio::time::{Instant, timeout_at};

use super::reply::Content;
use super::snapshot::Snapshot;
use super::upstream::Failure;
use crate::algorithm::{Dial, Sample};
use crate::engine::Plan;

/// The adaptive limits that a request came under, the most impatient first.
pub struct Watchers(Vec<(Option<Duration>, Arc<Dial>)>);

impl Watchers {
    pub fn of(plan: &Plan<'_>, snapshot: &Snapshot) -> Self {
        let watching = plan.limits.iter().filter_map(|limit| {
            Some((limit.adaptive?.latency, snapshot.tuning.dial(limit)?.clone()))
        });
        let mut watchers: Vec<_> = watching.collect();
        watchers.sort_by_key(|(latency, _)| latency.unwrap_or(Duration::MAX));
        Self(watchers)
    }

    /// Tells each dial how `forwarding` goes.
    pub async fn watch(
        self,
        mut forwarding: Pin<&mut impl Future<Output = Result<Response<Content>, Failure>>>,
    ) -> Result<Response<Content>, Failure> {
        if self.0.is_empty() {
            return forwarding.await;
        }
        self.0.iter().for_each(|(_, dial)| dial.record(Sample::Sent));
        let (sent, mut missed, mut early) = (Instant::now(), 0, None);
        for (latency, dial) in &self.0 {
            let Some(latency) = *latency else { break };
            early = Box::pin(timeout_at(sent + latency, &mut forwarding)).await.ok();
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
        let failed = result
            .as_ref()
            .map_or_else(Failure::is_upstreams, |response| response.status().is_server_error());
        for (nth, (_, dial)) in self.0.iter().enumerate() {
            dial.record(Sample::Answered { slow: nth < missed, failed });
        }
        result
    }
}
