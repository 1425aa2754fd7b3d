//! Moves recorded usage, events and the lookup's answers out of memory, beside the requests.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use tokio::time::{sleep, timeout};

use crate::events::{EventQueue, Webhook};
use crate::history::History;
use crate::policy::Subject;
use crate::proxy::Proxy;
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
    history: History,
    proxy: Arc<Proxy>,
}

impl Records {
    pub async fn start(
        proxy: &Arc<Proxy>,
        history: &History,
        store: &StoreHandle,
        metrics: Arc<Metrics>,
        webhook: Option<Webhook>,
    ) -> Self {
        let (limiter, redis) = (proxy.limiter(), store.redis().cloned());
        if let Some(lookup) = &limiter.identity.lookup {
            let _ = lookup.restore(history).await;
        }
        Self {
            history: history.clone(),
            proxy: proxy.clone(),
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
            never = repeat(|| self.save_lookups()) => never,
            never = repeat(|| async { self.events.deliver(self.webhook.load_full().as_deref()).await }) => never,
        }
    }

    pub async fn save_lookups(&self) {
        if let Some(lookup) = &self.proxy.limiter().identity.lookup {
            let _ = lookup.save(&self.history).await;
        }
    }

    /// For when the last request has ended.
    pub async fn finish(&self) {
        let _ = timeout(LAST_FLUSH, async {
            tokio::join!(self.usage.flush_all(), self.events.claim(), self.save_lookups())
        })
        .await;
    }
}

async fn repeat<F: Future>(task: impl Fn() -> F) -> Infallible {
    loop {
        tokio::join!(sleep(INTERVAL), task());
    }
}
