//! A long run through reloads and Redis restarts, which must leave nothing behind.

mod traffic;

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::common::redis;
use crate::common::report::Report;
use crate::common::tally::median;
use crate::common::tidegate::Tidegate;
use crate::lab::{self, Lab, MB};

const TICK: Duration = Duration::from_secs(1);
/// In ticks, as are the two below.
const RELOAD_EVERY: u32 = 3;
const RESTART_EVERY: u32 = 10;
/// The tick of each such period at which Redis stops. It starts again at the next.
const RESTART_AT: u32 = 2;
/// Enough for every key to recover and be swept.
const TIME_TO_SETTLE: Duration = Duration::from_secs(90);
const GAUGES: [&str; 3] = ["connections", "queued_requests", "active_keys"];

struct Sample {
    memory: f64,
    descriptors: f64,
}

pub fn run(lab: &Lab, report: &mut Report, duration: Duration) -> Result<()> {
    ensure!(duration >= TICK * RESTART_EVERY, "the soak is too short for a restart of Redis");
    let first_redis = redis::start(&lab.cores.others)?;
    let tidegate = lab.tidegate(Some(&first_redis), &traffic::tables(0))?;
    let (target, redis_address) = (tidegate.server.address, first_redis.address);

    let mut redis = Some(first_redis);
    let mut keep_redis = |is_up: bool| {
        redis = match redis.take() {
            None if is_up => Some(redis::start_at(&lab.cores.others, redis_address)?),
            running => running.filter(|_| is_up),
        };
        anyhow::Ok(())
    };
    let mut tick = 0;
    let disturb_and_sample = || {
        tick += 1;
        keep_redis(tick % RESTART_EVERY != RESTART_AT)?;
        if tick % RELOAD_EVERY == 0 {
            tidegate.reload(&traffic::tables(tick))?;
        }
        let server = &tidegate.server;
        Ok(Sample { memory: server.memory()? / MB, descriptors: server.descriptors()? as f64 })
    };
    let both_kinds_of_client = || {
        thread::scope(|scope| {
            let quitters = scope.spawn(|| traffic::quitters(target, duration));
            Ok((traffic::passers_by(target, duration)?, lab::join(quitters)?))
        })
    };
    let ((tally, aborted), samples) =
        lab::watching(both_kinds_of_client, TICK, disturb_and_sample)?;
    keep_redis(true)?;

    report.note("soak: requests", tally.requests() as f64, "");
    report.note("soak: aborted clients", aborted as f64, "");
    check_flat(report, &samples);
    check_at_rest(report, &tidegate)?;
    tally.require_status(&[200, 429])
}

/// The first quarter is left out, as the time that pools and tables take to fill.
fn check_flat(report: &mut Report, samples: &[Sample]) {
    let quarter = samples.len().div_ceil(4);
    let mut check = |name, unit, figure: fn(&Sample) -> f64| {
        let early = median(samples.iter().skip(quarter).take(quarter).map(figure));
        let late = median(samples.iter().rev().take(quarter).map(figure));
        report.note(&format!("soak: {name} in the second quarter"), early, unit);
        report.at_most(&format!("soak: {name} in the last quarter"), late, early * 1.1, unit);
    };
    check("memory", "MB", |sample| sample.memory);
    check("descriptors", "", |sample| sample.descriptors);
}

fn check_at_rest(report: &mut Report, tidegate: &Tidegate) -> Result<()> {
    let waited = lab::wait_until(TIME_TO_SETTLE, || {
        let metrics = tidegate.metrics()?;
        let left = GAUGES.iter().map(|gauge| metrics.sum(gauge)).sum::<Result<f64>>()?;
        Ok(left == 0.0 && metrics.sum("store_up")? == 1.0)
    })?;
    let metrics = tidegate.metrics()?;

    // These show that the faults took effect.
    report.at_least("soak: reloads", metrics.sum("config_reloads_total")?, 1.0, "");
    report.at_least("soak: decisions while Redis was down", metrics.fallback_decisions(), 1.0, "");

    report.note("soak: time to come to rest", waited.as_secs_f64(), "s");
    for gauge in GAUGES {
        // A gauge that was lowered twice is as wrong as one that never was.
        report.at_most(&format!("soak: {gauge} at rest"), metrics.sum(gauge)?.abs(), 0.0, "");
    }
    for gauge in ["store_up", "config_valid"] {
        report.at_least(&format!("soak: {gauge} at rest"), metrics.sum(gauge)?, 1.0, "");
    }
    Ok(())
}
