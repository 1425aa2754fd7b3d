//! What the upstream's answer means for the limits: a true cost, a refund, a sample of its health.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};
use tokio::time::{Instant, timeout_at};

use super::reply::Content;
use super::snapshot::Snapshot;
use super::upstream::Failure;
use crate::algorithm::{Dial, Sample};
use crate::engine::Plan;
use crate::policy::{JunkCost, Limit};
use crate::store::Receipt;

/// Dropping it frees the request's slots.
pub struct Settlement {
    receipt: Receipt,
    /// The position and the limit's index of each check whose cost is still open.
    open: Vec<(usize, usize)>,
}

impl Settlement {
    pub fn new(receipt: Receipt, plan: &Plan<'_>) -> Box<Self> {
        let open = plan.limits.iter().enumerate().filter(|(_, limit)| limit.costs.settle());
        Box::new(Self {
            receipt,
            open: open.map(|(position, limit)| (position, limit.index)).collect(),
        })
    }

    /// A client who leaves before there is a status gets nothing back, or leaving would be free.
    pub fn status(&mut self, status: StatusCode, snapshot: &Snapshot) {
        let limits = &snapshot.rules.policy.limits;
        for (position, _) in
            self.open.extract_if(.., |(_, limit)| limits[*limit].costs.is_refunded(status))
        {
            self.receipt.settle(position, 0);
        }
    }

    /// Headers, or trailers. `noted` is told of each cost that they state.
    pub fn fields(
        &mut self,
        fields: &HeaderMap,
        snapshot: &Snapshot,
        mut noted: impl FnMut(&Limit, u64),
    ) {
        for &(position, limit) in &self.open {
            let limit = &snapshot.rules.policy.limits[limit];
            match limit.costs.stated(fields) {
                Some(Ok(cost)) => {
                    self.receipt.settle(position, cost);
                    noted(limit, cost);
                }
                Some(Err(JunkCost)) => snapshot.recorder.junk_cost(limit),
                None => {}
            }
        }
    }
}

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
        forwarding: impl Future<Output = Result<Response<Content>, Failure>>,
    ) -> Result<Response<Content>, Failure> {
        let mut forwarding = pin!(forwarding);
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
        let failed =
            result.as_ref().map_or_else(Failure::is_upstreams, |it| it.status().is_server_error());
        for (nth, (_, dial)) in self.0.iter().enumerate() {
            dial.record(Sample::Answered { slow: nth < missed, failed });
        }
        result
    }
}
