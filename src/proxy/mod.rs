//! Moves HTTP. Start at `handle.rs`, which shows a whole request from top to bottom.

mod activity;
mod annotate;
mod body;
mod connection;
mod exchange;
mod forwarding;
mod handle;
mod head;
mod problem;
mod socket;
mod upload;
mod upstream;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

pub use self::annotate::ResponseStyle;
pub use self::upstream::Origin;
use self::upstream::Upstream;
pub use self::worker::Workers;
use crate::algorithm::Timestamp;
use crate::identity::Identifier;
use crate::policy::Policy;
use crate::store::Backend;
use crate::telemetry::{Metrics, Recorder, RouteRecorder};

/// The part of the config that requests are handled by.
#[derive(Debug)]
pub struct Rules {
    pub policy: Policy,
    pub identifier: Identifier,
    pub upstream: Origin,
    pub style: ResponseStyle,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// To open a connection to an upstream.
    pub connect: Duration,
    /// From the end of the request to the head of the response.
    pub response: Duration,
    /// For a client's connection with no request on it.
    pub idle: Duration,
    /// For a client to send a request head.
    pub header: Duration,
    /// For a body that is due but does not move.
    pub stall: Duration,
    /// For silence in a stream of unknown length.
    pub stream: Duration,
}

/// The rules with their live parts attached. A request sees one snapshot from start to finish.
struct Snapshot {
    rules: Rules,
    upstream: Arc<Upstream>,
    recorder: Recorder,
    responses: RouteRecorder,
}

/// What all workers share.
pub struct Proxy {
    snapshot: ArcSwap<Snapshot>,
    backend: Backend,
    metrics: Arc<Metrics>,
    workers: usize,
}

impl Proxy {
    pub fn new(rules: Rules, backend: Backend, metrics: Arc<Metrics>, workers: usize) -> Self {
        let snapshot = Snapshot {
            upstream: Arc::new(Upstream::new(rules.upstream.clone(), workers)),
            recorder: Recorder::new(&metrics, &rules.policy),
            responses: RouteRecorder::new(&metrics, "default"),
            rules,
        };
        Self { snapshot: ArcSwap::from_pointee(snapshot), backend, metrics, workers }
    }

    /// Lets go of recovered keys and of idle upstream connections. To be called now and then.
    pub fn tidy(&self, now: Timestamp) {
        let snapshot = self.snapshot.load_full();
        let census = self.backend.sweep(now);
        for limit in &snapshot.rules.policy.limits {
            let keys = census.get(&limit.counter.id()).copied().unwrap_or_default();
            snapshot.recorder.active_keys(limit, keys);
        }
        snapshot.upstream.close_idle();
    }
}
