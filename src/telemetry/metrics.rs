//! The metric families. Labels that callers choose are capped in `tenants.rs` and `models.rs`.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{
    GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry,
    Result, TextEncoder,
};

use super::builder::Family;
use super::models::ModelCounters;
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
    pub models: ModelCounters,
    pub queued: IntGauge,
    /// It has its series only beside a decision service.
    pub unmatched_questions: IntCounterVec,
    pub max_keys: IntGauge,
    rejected_credentials: IntCounterVec,
    reloads: IntCounterVec,
    config_valid: IntGauge,
    refused_connections: IntCounterVec,
    dropped_lines: IntCounterVec,
    pub connections: IntGauge,
    pub junk_addresses: IntCounter,
    pub upstream_up: IntGaugeVec,
    pub upstream_address_up: IntGaugeVec,
    certificate_expiry: IntGaugeVec,
    pub identity_source_up: IntGaugeVec,
    pub state_ok: IntGauge,
    pub webhook_deliveries: IntCounterVec,
}

impl Metrics {
    pub fn new(privacy: &Privacy) -> Result<Self> {
        let registry = Registry::new_custom(Some("tidegate".into()), None)?;
        let named = |name| Family::named(name, &registry);
        let tenants = named("tenant_decisions_total")
            .help("Decisions by tenant.")
            .counters(&["result", "tenant"])?;

        let metrics = Self {
            requests: named("requests_total")
                .help("Requests answered.")
                .counters(&["route", "code"])?,
            // The library joins label values with no separator. With the fixed word first, no
            // limit's name can make two series one.
            decisions: named("decisions_total")
                .help("Decisions by limit.")
                .counters(&["result", "limit"])?,
            remaining: named("remaining_ratio")
                .help("Share of the capacity left at each decision.")
                .histograms(&RATIOS, &["limit"])?,
            active_keys: named("active_keys")
                .help("Keys with usage that this instance knows of.")
                .gauges(&["limit"])?,
            check_duration: named("check_duration_seconds")
                .help("Time to charge a request's limits.")
                .histogram(&CHECK_SECONDS)?,
            upstream_duration: named("upstream_duration_seconds")
                .help("Time to the upstream's response head.")
                .histogram(&UPSTREAM_SECONDS)?,
            adaptive_factor: named("adaptive_factor")
                .help("What a limit's numbers are multiplied by.")
                .float_gauges(&["limit"])?,
            junk_costs: named("junk_costs_total")
                .help("Unreadable costs from the upstream.")
                .counters(&["limit"])?,
            queued: named("queued_requests").help("Requests waiting in a leaky bucket.").gauge()?,
            unmatched_questions: named("unmatched_questions_total")
                .help("Questions to the decision service to which no limit applied.")
                .counters(&["protocol"])?,
            max_keys: named("max_keys").help("The most keys that are held in memory.").gauge()?,
            rejected_credentials: named("credentials_rejected_total")
                .help("Keys and tokens that were not accepted.")
                .counters(&["reason"])?,
            reloads: named("config_reloads_total")
                .help("Attempts to reload the config.")
                .counters(&["result"])?,
            config_valid: named("config_valid")
                .help("Whether the last config that was read was valid.")
                .gauge()?,
            refused_connections: named("connections_refused_total")
                .help("Connections turned away at a bound.")
                .counters(&["bound"])?,
            dropped_lines: named("log_lines_dropped_total")
                .help("Lines that a log could not take.")
                .counters(&["log"])?,
            connections: named("connections").help("Open connections from clients.").gauge()?,
            junk_addresses: named("junk_addresses_total")
                .help("Unreadable client addresses from trusted proxies.")
                .counter()?,
            upstream_up: named("upstream_up")
                .help("Whether any address of an upstream works.")
                .gauges(&["upstream"])?,
            upstream_address_up: named("upstream_address_up")
                .help("Whether one address of an upstream works.")
                .gauges(&["upstream", "address"])?,
            certificate_expiry: named("certificate_expiry_timestamp_seconds")
                .help("When a certificate of [tls] expires.")
                .gauges(&["cert"])?,
            identity_source_up: named("identity_source_up")
                .help("Whether the lookup or JWKS endpoint answers.")
                .gauges(&["source"])?,
            state_ok: named("state_ok")
                .help("Whether state_dir is being written, and has no damaged file.")
                .gauge()?,
            webhook_deliveries: named("webhook_deliveries_total")
                .help("Attempts to deliver an event.")
                .counters(&["result"])?,
            models: ModelCounters::new(
                named("llm_tokens_total")
                    .help("Tokens of calls to models.")
                    .counters(&["direction", "model"])?,
                named("llm_missing_usage_total")
                    .help("Successful calls whose response stated no usage.")
                    .counters(&["model"])?,
            ),
            tenants: TenantCounters::new(tenants),
            pseudonyms: Pseudonyms::new(privacy)?,
            registry,
        };

        // A series that starts at zero shows its first increase.
        for result in ["success", "failure"] {
            metrics.reloads.with_label_values(&[result]);
        }
        for bound in ["total", "per_address"] {
            metrics.refused_connections.with_label_values(&[bound]);
        }
        metrics.config_valid.set(1);
        Ok(metrics)
    }

    /// How a log line may refer to `subject`.
    pub fn pseudonym(&self, subject: &Subject) -> String {
        self.pseudonyms.of_subject(subject)
    }

    /// Takes each one's file, and when it expires.
    pub fn set_certificates<'a>(&self, expiries: impl Iterator<Item = &'a (String, i64)>) {
        self.certificate_expiry.reset();
        expiries.for_each(|(file, expiry)| {
            self.certificate_expiry.with_label_values(&[file]).set(*expiry)
        });
    }

    pub fn reloaded(&self, valid: bool) {
        self.config_valid.set(valid.into());
        self.reloads.with_label_values(&[if valid { "success" } else { "failure" }]).inc();
    }

    /// Some of the tenants that have called.
    pub fn tenants(&self) -> Vec<Arc<str>> {
        self.tenants.names()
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
        let limits: Vec<_> = limits.collect();
        let adaptive = limits.iter().filter(|limit| limit.adaptive.is_some());
        retain(&self.adaptive_factor, "limit", &adaptive.map(|limit| limit.name()).collect());

        let limits = limits.into_iter().map(Limit::name).collect();
        retain(&self.decisions, "limit", &limits);
        retain(&self.remaining, "limit", &limits);
        retain(&self.active_keys, "limit", &limits);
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
