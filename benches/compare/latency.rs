//! How long a check in Redis takes at half of Tidegate's capacity, by its own histogram.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::common::client;
use crate::common::load::{self, Load};
use crate::common::machine::Cores;
use crate::common::tally::median;
use crate::stage::Stage;
use crate::work::{CLIENTS, Work};

pub const NAME: &str = "check-latency";
const HISTOGRAM: &str = "check_duration_seconds";
const TARGET_SECONDS: f64 = 0.001;

pub struct Sample {
    rate: f64,
    /// The upper bound of the bucket that holds the 99th percentile, in seconds.
    p99: f64,
    share_in_target: f64,
}

pub fn measure(build: &Path, cores: &Cores, seconds: u32) -> Result<Sample> {
    let stage = Stage::set(cores, Work::Forward, true)?;
    let tidegate = stage.start_tidegate(build)?;
    let target = tidegate.server.address;
    let capacity = load::capacity(target, CLIENTS)?;

    let before = tidegate.metrics()?.buckets(HISTOGRAM)?;
    let tally = Load::lasting(Duration::from_secs(seconds.into()))
        .at(capacity / 2.0)
        .run(target, |n| client::get("/", n % CLIENTS))?;
    let metrics = tidegate.metrics()?;
    tally.require_status(&[200])?;
    metrics.require_no_fallback()?;

    let checks = tally.requests() as f64;
    let shares: Vec<_> = (metrics.buckets(HISTOGRAM)?.into_iter().zip(before))
        .map(|((bound, after), (_, before))| (bound, (after - before) / checks))
        .collect();
    let p99 = shares.iter().find(|(_, share)| *share >= 0.99).context("checks went uncounted")?;
    let in_target = shares.iter().rfind(|(bound, _)| *bound <= TARGET_SECONDS);
    let share_in_target = in_target.context("no bucket is within the target")?.1;
    Ok(Sample { rate: tally.rate(), p99: p99.0, share_in_target })
}

/// There must be at least one sample.
pub fn summary(samples: &[Sample]) -> String {
    let of = |figure: fn(&Sample) -> f64| median(samples.iter().map(figure));
    let share = of(|sample| sample.share_in_target);
    format!(
        "at {:.0} requests/s, p99 is at most {} ms, and {:.2}% take at most {} ms (target 99%: {})",
        of(|sample| sample.rate),
        of(|sample| sample.p99) * 1e3,
        share * 100.0,
        TARGET_SECONDS * 1e3,
        if share >= 0.99 { "met" } else { "MISSED" },
    )
}
