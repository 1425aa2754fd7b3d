//! Moves recorded usage and events out of memory, beside the requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::time::{sleep, timeout};

use crate::events::{EventQueue, Webhook};
use crate::history::History;
use crate::limiter::Limiter;
use crate::policy::Subject;
use crate::store::StoreHandle;
use crate::telemetry::Metrics;
use crate::usage::UsageStore;

const INTERVAL: Duration = Duration::from_secs(1);
/// What has reached the disk by then is sent by the next process.
const LAST_FLUSH: Duration = Duration::from_secs(2);

pub struct Records {
    pub usage: Arc<UsageStore>,
    pub webhook: ArcSwapOption<Webhook>,
    events: EventQueue,
}

impl Records {
    pub fn new(
        limiter: &Limiter,
        history: &History,
        store: &StoreHandle,
        metrics: Arc<Metrics>,
        webhook: Option<Webhook>,
    ) -> Self {
        let redis = store.redis().cloned();
        Self {
            usage: Arc::new(UsageStore::new(
                limiter.tracker.usage.clone(),
                history.clone(),
                redis.clone(),
            )),
            webhook: ArcSwapOption::from_pointee(webhook),
            events: EventQueue {
                inbox: limiter.tracker.events.clone(),
                history: history.clone(),
                redis,
                deliveries: metrics.webhook_deliveries.clone(),
                pseudonym: Box::new(move |user| metrics.pseudonym(&Subject::User(user.clone()))),
            },
        }
    }

    /// Each job has a loop of its own, so that a slow webhook holds up no other. Failures are tried
    /// again, and `status` reports those of the disk and of Redis.
    pub async fn run(&self) -> Infallible {
        tokio::select! {
            never = repeat(|| self.usage.flush()) => never,
            never = repeat(|| self.events.claim()) => never,
            never = repeat(|| async { self.events.deliver(self.webhook.load_full().as_deref()).await }) => never,
        }
    }

    /// For when the last request has ended.
    pub async fn finish(&self) {
        let _ =
            timeout(LAST_FLUSH, async { tokio::join!(self.usage.flush(), self.events.claim()) })
                .await;
    }
}

async fn repeat<F: Future>(task: impl Fn() -> F) -> Infallible {
    loop {
        tokio::join!(sleep(INTERVAL), task());
    }
}
