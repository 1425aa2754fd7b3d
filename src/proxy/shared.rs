//! What all workers share, and the upkeep that it needs.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::runtime::Handle;

use super::body_budget::BodyBudget;
use super::counter::Counter;
use super::snapshot::Snapshot;
use super::upstream::Host;
use super::write_batch::WriteBatcher;
use super::{RuntimeConfig, Timeouts};
use crate::algorithm::Timestamp;
use crate::limiter::Limiter;
use crate::store::{MemoryStore, SharedStore};
use crate::telemetry::top_callers::TopCallers;
use crate::telemetry::{AccessLog, Metrics};

const PROBES_AT_ONCE: usize = 8;
const USAGE_PATH_ADDRESSES: usize = 100_000;

pub struct Proxy {
    pub(super) snapshot: ArcSwap<Snapshot>,
    pub(super) store: SharedStore,
    pub(super) metrics: Arc<Metrics>,
    pub(super) access_log: Option<Arc<AccessLog>>,
    pub(super) top_callers: Arc<TopCallers>,
    pub(super) workers: usize,
    /// Connections to clients and to upstreams.
    pub(super) descriptors: Counter,
    pub(super) body_budget: BodyBudget,
    /// How often each address has asked for its usage.
    pub(super) usage_path_counts: MemoryStore,
}

impl Proxy {
    pub async fn new(
        rules: RuntimeConfig,
        store: SharedStore,
        metrics: Arc<Metrics>,
        access_log: Option<Arc<AccessLog>>,
        top_callers: Arc<TopCallers>,
        workers: usize,
    ) -> Self {
        let snapshot = Snapshot::new(rules, &metrics, workers, None).await;
        Self {
            snapshot: ArcSwap::from_pointee(snapshot),
            store,
            metrics,
            access_log,
            top_callers,
            workers,
            descriptors: Counter::default(),
            body_budget: BodyBudget::default(),
            usage_path_counts: MemoryStore::new(USAGE_PATH_ADDRESSES),
        }
    }

    /// Requests under way finish by the old rules. Usage and upstream connections carry over.
    pub async fn reload(&self, mut rules: RuntimeConfig) {
        let old = self.snapshot.load_full();
        // The listener is there until a restart, and cannot do without a certificate.
        rules.tls = rules.tls.or_else(|| old.rules.tls.clone());
        let new = Snapshot::new(rules, &self.metrics, self.workers, Some(&old)).await;
        self.metrics
            .forget_all_but(new.rules.limiter.policy.all_limits(), new.rules.routes.names());
        self.snapshot.store(Arc::new(new));
    }

    pub fn limiter(&self) -> Arc<Limiter> {
        self.snapshot.load().rules.limiter.clone()
    }

    pub fn timeouts(&self) -> Timeouts {
        self.snapshot.load().rules.timeouts
    }

    /// Lets go of recovered keys and of idle upstream connections. To be called now and then.
    pub async fn tidy(&self, now: Timestamp) {
        let snapshot = self.snapshot.load_full();
        let counts = self.store.sweep(now).await;
        for limit in snapshot.rules.limiter.policy.all_limits() {
            let keys = counts.get(&limit.id.hash()).copied().unwrap_or_default();
            snapshot.recorder.active_keys(limit, keys);
        }
        self.usage_path_counts.sweep(now).await;
        snapshot.hosts.values().for_each(|host| host.close_idle());
    }

    /// To be called once every [`AdaptiveController::TICK`](crate::algorithm::AdaptiveController::TICK).
    pub fn adapt(&self) {
        let snapshot = self.snapshot.load();
        for limit in &snapshot.rules.limiter.policy.limits {
            if let Some((target, controller)) =
                limit.adaptive.zip(snapshot.rules.limiter.overrides.controller(limit))
            {
                controller.tick(&target);
                snapshot.recorder.adaptive_factor(limit, controller.factor());
            }
        }
    }

    /// Looks up the upstreams' names again. To be called now and then.
    pub async fn resolve(&self) {
        let snapshot = self.snapshot.load_full();
        join_all(snapshot.hosts.values().map(|host| host.resolve())).await;
    }

    /// Each upstream, with what is wrong with it, if anything.
    pub fn upstream_problems(&self) -> Vec<(String, Option<&'static str>)> {
        let snapshot = self.snapshot.load();
        snapshot
            .hosts
            .iter()
            .map(|(target, host)| (target.origin.to_string(), host.problem()))
            .collect()
    }

    /// Each address, with its upstream and what is wrong with it, if anything.
    pub fn upstream_addresses(&self) -> Vec<(String, String, Option<&'static str>)> {
        let snapshot = self.snapshot.load();
        let each = snapshot.hosts.iter().flat_map(|(target, host)| {
            host.addresses()
                .into_iter()
                .map(|(address, problem)| (target.origin.to_string(), address, problem))
        });
        each.collect()
    }

    /// Runs each `health_check` once.
    pub async fn check_health(&self) {
        let snapshot = self.snapshot.load_full();
        if snapshot.hosts.keys().any(|target| target.health_check.is_some()) {
            let write_batcher = WriteBatcher::start(&Handle::current());
            join_all(snapshot.hosts.values().map(|host| host.check_health(&write_batcher))).await;
        }
    }

    /// Tries to connect to every upstream, or with `only_failing` to those that have a problem.
    pub async fn probe_upstreams(&self, only_failing: bool) {
        let (snapshot, write_batcher) =
            (self.snapshot.load_full(), WriteBatcher::start(&Handle::current()));
        let mut hosts: Vec<_> = snapshot.hosts.values().collect();
        hosts.retain(|host| {
            !only_failing || host.addresses().iter().any(|(_, problem)| problem.is_some())
        });
        let probe = |host: &Arc<Host>| {
            let (host, write_batcher, rules) = (host.clone(), &write_batcher, &snapshot.rules);
            async move { host.probe(write_batcher, rules.timeouts.connect).await }
        };
        let probes: Vec<_> = hosts.into_iter().map(probe).collect();
        stream::iter(probes).buffer_unordered(PROBES_AT_ONCE).count().await;
    }
}
