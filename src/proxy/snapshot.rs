//! The rules with their live parts attached. A request sees one snapshot from start to finish.

use std::sync::Arc;

use foldhash::HashMap;
use futures_util::future::join_all;

use super::forwarded_sample::ForwardedSample;
use super::upstream::{Host, Upstream};
use super::{Route, Routes, RuntimeConfig, Target, Timeouts};
use crate::telemetry::{Metrics, Recorder, RouteRecorder};

pub struct Snapshot {
    pub rules: RuntimeConfig,
    pub(super) recorder: Recorder,
    /// In the order of the rules' routes.
    pub(super) routes: Vec<LiveRoute>,
    pub(super) unrouted: RouteRecorder,
    pub(super) questions: RouteRecorder,
    /// Routes with the same target share its connections.
    pub(super) hosts: HashMap<Target, Arc<Host>>,
    pub(super) forwarded: ForwardedSample,
}

pub struct LiveRoute {
    pub upstream: Upstream,
    pub responses: RouteRecorder,
}

impl Snapshot {
    pub(super) async fn new(
        rules: RuntimeConfig,
        metrics: &Arc<Metrics>,
        workers: usize,
        old: Option<&Self>,
    ) -> Self {
        let (mut hosts, mut fresh) = (HashMap::default(), Vec::new());
        let mut host = |target: &Target| {
            let host = hosts.entry(target.clone()).or_insert_with(|| {
                old.and_then(|old| old.hosts.get(target).cloned()).unwrap_or_else(|| {
                    fresh.push_mut(Arc::new(Host::new(target.clone(), workers))).clone()
                })
            });
            Arc::clone(host)
        };
        let live = |route: &Route| LiveRoute {
            upstream: Upstream::new(route.targets.iter().map(&mut host).collect()),
            responses: RouteRecorder::new(metrics, &route.name),
        };
        let routes = rules.routes.iter().map(live).collect();
        join_all(fresh.iter().map(|host| host.resolve())).await;
        let recorder = Recorder::new(metrics, &rules.limiter.policy);
        for limit in &rules.limiter.policy.limits {
            if let Some(controller) = rules.limiter.overrides.controller(limit) {
                recorder.adaptive_factor(limit, controller.factor());
            }
        }
        let [unrouted, questions] =
            [Routes::NONE, Routes::DECISION].map(|name| RouteRecorder::new(metrics, name));
        metrics.set_certificates(rules.tls.iter().flat_map(|tls| &tls.certificates.expiries));
        Self {
            recorder,
            unrouted,
            questions,
            routes,
            hosts,
            rules,
            forwarded: ForwardedSample::default(),
        }
    }

    pub(super) fn timeouts(&self, route: Option<usize>) -> &Timeouts {
        route.map_or(&self.rules.timeouts, |route| &self.rules.routes[route].timeouts)
    }
}
