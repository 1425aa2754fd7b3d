//! How long a check in Redis takes at half of Tidegate's capacity, by its own histogram.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::common::client;
use crate::common::load::{self, Load};
use crate::common::machine::Cores;
use crate::common::tally::median;
use crate::stage::Stage;
use crate::work::{CLIENTS, Work};

pub const NAME: &str = "check-latency";
const TARGET_MS: f64 = 1.0;

pub struct Sample {
    rate: f64,
    /// The upper bound of the bucket that holds the 99th percentile, in milliseconds.
    p99: f64,
    share_in_target: f64,
}

pub fn measure(build: &Path, cores: &Cores, seconds: u32) -> Result<Sample> {
    let stage = Stage::set(cores, Work::Forward, true)?;
    let tidegate = stage.start_tidegate(build)?;
    let target = tidegate.server.address;
    let capacity = load::capacity(target, CLIENTS)?;

    let before = tidegate.metrics()?;
    let tally = Load::lasting(Duration::from_secs(seconds.into()))
        .at(capacity / 2.0)
        .run(target, |n| client::get("/", n % CLIENTS))?;
    let metrics = tidegate.metrics()?;
    tally.require_status(&[200])?;
    metrics.require_no_fallback()?;

    let checks = metrics.checks_since(&before)?;
    Ok(Sample {
        rate: tally.rate(),
        p99: checks.millis_at(0.99)?,
        share_in_target: checks.share_within(TARGET_MS)?,
    })
}

/// There must be at least one sample.
pub fn summary(samples: &[Sample]) -> String {
    let of = |figure: fn(&Sample) -> f64| median(samples.iter().map(figure));
    let share = of(|sample| sample.share_in_target);
    format!(
        "at {:.0} requests/s, p99 is at most {} ms, and {:.2}% take at most {} ms (target 99%: {})",
        of(|sample| sample.rate),
        of(|sample| sample.p99),
        share * 100.0,
        TARGET_MS,
        if share >= 0.99 { "met" } else { "MISSED" },
    )
}
