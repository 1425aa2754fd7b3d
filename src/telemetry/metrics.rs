//! The metric families. Every label value comes from the config or from a fixed set.

use foldhash::{HashMap, HashSet};
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, Result, TextEncoder,
};

use super::pseudonyms::{Privacy, Pseudonyms};
use super::tenants::TenantCounters;
use crate::policy::{Limit, Subject};

const CHECK_SECONDS: [f64; 11] =
    [0.00001, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0];
const UPSTREAM_SECONDS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];
const RATIOS: [f64; 7] = [0.0, 0.05, 0.1, 0.25, 0.5, 0.75, 1.0];

pub struct Metrics {
    registry: Registry,
    pub(super) requests: IntCounterVec,
    pub(super) decisions: IntCounterVec,
    pub(super) remaining: HistogramVec,
    pub(super) active_keys: IntGaugeVec,
    pub(super) check_duration: Histogram,
    pub(super) upstream_duration: Histogram,
    pub(super) adaptive_factor: GaugeVec,
    pub(super) junk_costs: IntCounterVec,
    pub(super) tenants: TenantCounters,
    pub(super) pseudonyms: Pseudonyms,
    pub queued: IntGauge,
    pub max_keys: IntGauge,
    rejected_credentials: IntCounterVec,
    reloads: IntCounterVec,
    config_valid: IntGauge,
    refused_connections: IntCounterVec,
    dropped_lines: IntCounterVec,
    pub connections: IntGauge,
    pub junk_addresses: IntCounter,
}

impl Metrics {
    pub fn new(privacy: &Privacy) -> Result<Self> {
        let registry = Registry::new_custom(Some("tidegate".into()), None)?;
        let counters = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let buckets =
            |name, help, bounds: &[f64]| HistogramOpts::new(name, help).buckets(bounds.into());
        let histogram = |name, help, bounds| {
            register(&registry, Histogram::with_opts(buckets(name, help, bounds)))
        };
        let remaining =
            buckets("remaining_ratio", "Share of the capacity left at each decision.", &RATIOS);
        let active_keys = Opts::new("active_keys", "Keys with usage that this instance knows of.");
        let junk = IntCounter::new(
            "junk_addresses_total",
            "Unreadable client addresses from trusted proxies.",
        );
        let metrics = Self {
            requests: counters("requests_total", "Requests answered.", &["route", "code"])?,
            // The library joins label values with no separator. With the fixed word first, no
            // limit's name can make two series one.
            decisions: counters("decisions_total", "Decisions by limit.", &["result", "limit"])?,
            remaining: register(&registry, HistogramVec::new(remaining, &["limit"]))?,
            active_keys: register(&registry, IntGaugeVec::new(active_keys, &["limit"]))?,
            check_duration: histogram(
                "check_duration_seconds",
                "Time to charge a request's limits.",
                &CHECK_SECONDS,
            )?,
            upstream_duration: histogram(
                "upstream_duration_seconds",
                "Time to the upstream's response head.",
                &UPSTREAM_SECONDS,
            )?,
            junk_addresses: register(&registry, junk)?,
            adaptive_factor: register(
                &registry,
                GaugeVec::new(
                    Opts::new("adaptive_factor", "What a limit's numbers are multiplied by."),
                    &["limit"],
                ),
            )?,
            junk_costs: counters(
                "junk_costs_total",
                "Unreadable costs from the upstream.",
                &["limit"],
            )?,
            tenants: TenantCounters::new(counters(
                "tenant_decisions_total",
                "Decisions by tenant.",
                &["result", "tenant"],
            )?),
            pseudonyms: Pseudonyms::new(privacy)?,
            max_keys: register(
                &registry,
                IntGauge::new("max_keys", "The most keys that are held in memory."),
            )?,
            config_valid: register(
                &registry,
                IntGauge::new("config_valid", "Whether the last config that was read was valid."),
            )?,
            queued: register(
                &registry,
                IntGauge::new("queued_requests", "Requests waiting in a leaky bucket."),
            )?,
            rejected_credentials: counters(
                "credentials_rejected_total",
                "Keys and tokens that were not accepted.",
                &["reason"],
            )?,
            reloads: counters(
                "config_reloads_total",
                "Attempts to reload the config.",
                &["result"],
            )?,
            refused_connections: counters(
                "connections_refused_total",
                "Connections turned away at a bound.",
                &["bound"],
            )?,
            dropped_lines: counters(
                "log_lines_dropped_total",
                "Lines that a log could not take.",
                &["log"],
            )?,
            connections: register(
                &registry,
                IntGauge::new("connections", "Open connections from clients."),
            )?,
            registry,
        };
        // A series that starts at zero shows its first increase.
        for (family, labels) in [
            (&metrics.reloads, ["success", "failure"]),
            (&metrics.refused_connections, ["total", "per_address"]),
        ] {
            labels.iter().for_each(|label| drop(family.with_label_values(&[label])));
        }
        metrics.config_valid.set(1);
        Ok(metrics)
    }

    /// How a log line may refer to `subject`.
    pub fn pseudonym(&self, subject: &Subject) -> String {
        self.pseudonyms.of_subject(subject)
    }

    pub fn reloaded(&self, valid: bool) {
        self.config_valid.set(valid.into());
        self.reloads.with_label_values(&[if valid { "success" } else { "failure" }]).inc();
    }

    pub fn credential_rejected(&self, reason: &'static str) {
        self.rejected_credentials.with_label_values(&[reason]).inc();
    }

    pub fn connection_refused(&self, bound: &'static str) {
        self.refused_connections.with_label_values(&[bound]).inc();
    }

    pub(super) fn dropped_lines(&self, log: &'static str) -> IntCounter {
        self.dropped_lines.with_label_values(&[log])
    }

    /// Removes the series of the limits and routes that a reload has done away with.
    pub fn forget_all_but<'a>(
        &self,
        limits: impl Iterator<Item = &'a Limit>,
        routes: impl Iterator<Item = &'a str>,
    ) {
        let limits = limits.map(Limit::name).collect();
        retain(&self.decisions, "limit", &limits);
        retain(&self.remaining, "limit", &limits);
        retain(&self.active_keys, "limit", &limits);
        retain(&self.adaptive_factor, "limit", &limits);
        retain(&self.junk_costs, "limit", &limits);
        retain(&self.requests, "route", &routes.collect());
    }

    /// For the parts that keep metrics of their own.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// In Prometheus's text format.
    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, made: Result<C>) -> Result<C> {
    let collector = made?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

fn retain<B: MetricVecBuilder>(family: &MetricVec<B>, label: &str, kept: &HashSet<&str>) {
    for series in family.collect().iter().flat_map(prometheus::proto::MetricFamily::get_metric) {
        let labels: HashMap<_, _> =
            series.get_label().iter().map(|pair| (pair.name(), pair.value())).collect();
        if labels.get(label).is_some_and(|value| !kept.contains(value)) {
            // It fails only if the series is gone already.
            let _ = family.remove(&labels);
        }
    }
}
