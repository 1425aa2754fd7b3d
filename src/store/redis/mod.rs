//! Counts kept in Redis, and what happens when it does not answer.

mod connection;
mod failure;
mod health;
mod heard;
mod link;
pub mod script;

use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;
use redis::ConnectionInfo;
use smallvec::SmallVec;

use self::connection::Connection;
pub use self::failure::Failure;
use self::health::Health;
use self::heard::Heard;
use self::link::Link;
use self::script::Order;
use super::{Census, Memory};
use crate::algorithm::{Answer, Answers, Check, OnFailure, Timestamp};
use crate::clock;

#[derive(Clone)]
pub struct Settings {
    pub server: ConnectionInfo,
    pub prefix: String,
    /// The longest that a request waits for Redis, all told.
    pub timeout: Duration,
}

impl PartialEq for Settings {
    fn eq(&self, other: &Self) -> bool {
        fn parts(settings: &Settings) -> impl PartialEq {
            let login = settings.server.redis_settings();
            let server = (settings.server.addr(), login.db(), login.username(), login.password());
            (server, &settings.prefix, settings.timeout)
        }
        parts(self) == parts(other)
    }
}

pub struct Shared {
    settings: Settings,
    health: Health,
    heard: Heard,
    /// Counts the limits that carry on during an outage.
    local: Memory,
}

impl Shared {
    pub fn new(
        settings: Settings,
        max_keys: usize,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let (heard, local) = (Heard::new(max_keys), Memory::new(max_keys));
        Ok(Self { settings, health: Health::new(registry)?, heard, local })
    }

    /// Fails if Redis answers and turns us away, which waiting will not mend. A Redis that is
    /// merely out of reach is an outage like any other.
    pub async fn verify(&self) -> Result<(), Failure> {
        match Connection::open(&self.settings).await {
            Err(failure) if failure.is_rejection() => Err(failure),
            _ => Ok(()),
        }
    }

    pub(super) fn sweep(&self, now: Timestamp) -> Census {
        let mut census = self.heard.sweep(now);
        for (counter, keys) in self.local.sweep(now) {
            // The two tables mostly hold the same keys.
            let counted = census.entry(counter).or_default();
            *counted = keys.max(*counted);
        }
        census
    }

    /// Decides without Redis, each limit as its `on_failure` says.
    fn fall_back(&self, checks: &[Check<'_>], now: Timestamp) -> Answers {
        let closed = checks.iter().any(|check| check.on_failure == OnFailure::Closed);
        let local: SmallVec<[Check<'_>; 4]> = checks
            .iter()
            .filter(|check| !closed && check.on_failure == OnFailure::Local)
            .copied()
            .collect();
        for check in &local {
            if let Some(usage) = self.heard.usage(check, now) {
                self.local.adopt(check, usage, now);
            }
        }
        let mut counted = self.local.charge(&local, now).into_iter();
        let answer = |check: &Check<'_>| {
            self.health.fell_back(check.on_failure);
            match check.on_failure {
                OnFailure::Local => counted.next().unwrap_or(Answer::Skipped),
                OnFailure::Open => Answer::Skipped,
                OnFailure::Closed => Answer::Unavailable,
            }
        };
        checks.iter().map(answer).collect()
    }
}

/// One worker's way to Redis.
pub struct Client {
    shared: Arc<Shared>,
    link: Link,
}

impl Client {
    pub(super) async fn attach(shared: Arc<Shared>) -> Self {
        Self { link: Link::start(shared.clone()).await, shared }
    }

    pub(super) async fn charge(&self, checks: &[Check<'_>]) -> Answers {
        let Shared { settings, heard, health, .. } = &*self.shared;
        if let Some(refusal) = heard.repeat_refusal(checks, clock::now()) {
            return refusal;
        }
        let orders = checks.iter().map(|check| Order::new(&settings.prefix, check)).collect();
        let Some(reply) = self.link.ask(orders).await else {
            return self.shared.fall_back(checks, clock::now());
        };
        let Some(outcomes) = reply.outcomes else {
            health.met_unreadable_value();
            return self.shared.fall_back(checks, clock::now());
        };
        heard.remember(checks, &outcomes, reply.now, clock::now());
        outcomes.into_iter().map(Answer::Counted).collect()
    }
}
