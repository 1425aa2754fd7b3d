//! Tidegate's `/metrics` at one moment.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};

use super::loopback;

/// Each series, as its name after `tidegate_` with its labels, and its value.
pub struct Metrics(Vec<(String, f64)>);

impl Metrics {
    pub fn scrape(admin: SocketAddr) -> Result<Self> {
        loopback::get(admin, "/metrics")?
            .lines()
            .filter_map(|line| line.strip_prefix("tidegate_")?.rsplit_once(' '))
            .map(|(series, value)| Ok((series.to_owned(), value.parse()?)))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The sum over every label. A missing metric is an error, lest a renamed one pass for zero.
    pub fn sum(&self, name: &str) -> Result<f64> {
        let values = self.series(name).map(|(_, value)| value);
        values.reduce(|a, b| a + b).with_context(|| format!("/metrics has no tidegate_{name}"))
    }

    /// How long the checks have taken that were made since `earlier`.
    pub fn checks_since(&self, earlier: &Self) -> Result<Checks> {
        let [now, then] = [self, earlier].map(|metrics| metrics.buckets("check_duration_seconds"));
        let counts = now?.into_iter().zip(then?);
        Ok(Checks(counts.map(|((bound, now), (_, then))| (bound, now - then)).collect()))
    }

    /// A histogram's upper bounds, each with the number of observations up to it.
    fn buckets(&self, name: &str) -> Result<Vec<(f64, f64)>> {
        self.series(&format!("{name}_bucket"))
            .map(|(labels, count)| {
                Ok((labels.split('"').nth(1).context("a bucket has no bound")?.parse()?, count))
            })
            .collect()
    }

    pub fn fallback_decisions(&self) -> f64 {
        // Absent without Redis.
        self.sum("fallback_decisions_total").unwrap_or_default()
    }

    /// A decision made without Redis is cheaper than the one that we mean to measure.
    pub fn require_no_fallback(&self) -> Result<()> {
        let count = self.fallback_decisions();
        ensure!(count == 0.0, "{count} decisions came from the fallback");
        Ok(())
    }

    fn series(&self, name: &str) -> impl Iterator<Item = (&str, f64)> {
        self.0
            .iter()
            .filter_map(move |(series, value)| Some((series.strip_prefix(name)?, *value)))
            .filter(|(labels, _)| labels.is_empty() || labels.starts_with('{'))
    }
}

/// Upper bounds in seconds, the last infinite, each with the number of checks up to it.
pub struct Checks(Vec<(f64, f64)>);

impl Checks {
    /// The bound of the bucket that holds this quantile, in milliseconds.
    pub fn millis_at(&self, quantile: f64) -> Result<f64> {
        let wanted = quantile * self.total()?;
        let bucket = self.0.iter().find(|(_, count)| *count >= wanted);
        Ok(bucket.context("the buckets do not add up")?.0 * 1e3)
    }

    pub fn share_within(&self, millis: f64) -> Result<f64> {
        let bucket = self.0.iter().rfind(|(bound, _)| bound * 1e3 <= millis);
        Ok(bucket.context("no bucket is that short")?.1 / self.total()?)
    }

    fn total(&self) -> Result<f64> {
        let total = self.0.last().map(|(_, count)| *count);
        total.filter(|total| *total > 0.0).context("no checks were counted")
    }
}
