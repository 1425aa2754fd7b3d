//! Many live keys: the bytes that each takes, and whether adding or evicting them stalls requests.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::common::load::{self, Load};
use crate::common::tally::millis;
use crate::common::tidegate::Store;
use crate::common::{client, redis};
use crate::lab::Lab;
use crate::report::Report;

/// The clients of the warm-up, whose keys are too few to count.
const REGULARS: u64 = 100;
/// Enough for the 99.9th percentile to rest on a hundred requests.
const STEADY_REQUESTS: u64 = 100_000;
/// Long enough for the gauges to catch up, and the allocator to hand back outgrown tables.
const SETTLE: Duration = Duration::from_secs(3);

pub fn run(lab: &Lab, report: &mut Report, store: Store, count: u64) -> Result<()> {
    let name = format!("{count} keys in {}", store.name());
    let redis = (store == Store::Redis).then(|| redis::start(&lab.cores.others)).transpose()?;
    // One request keeps its key live for an hour.
    let tables =
        format!("[memory]\nmax_keys = {count}\n[limits.per-ip]\nrate = '1/h'\nburst = 100000\n");
    let tidegate = lab.tidegate(redis.as_ref(), &tables)?;
    let target = tidegate.server.address;
    let rate = load::capacity(target, REGULARS)? / 2.0;
    report.note(&format!("{name}: half of capacity"), rate, "/s");

    let p999 = |requests, client: &dyn Fn(u64) -> u64| -> Result<f64> {
        let tally = Load::of(requests).at(rate).run(target, |n| client::get("/", client(n)))?;
        tally.require_status(&[200])?;
        Ok(millis(tally.p999))
    };
    let memory = || -> Result<(f64, f64)> {
        thread::sleep(SETTLE);
        let in_redis = redis.as_ref().map(|r| redis::used_memory(r.address)).transpose()?;
        Ok((tidegate.server.memory()?, in_redis.unwrap_or_default()))
    };

    let steady = p999(STEADY_REQUESTS, &|n| n % REGULARS)?;
    let (own_before, redis_before) = memory()?;
    let growing = p999(count, &|n| n)?;
    let (own_after, redis_after) = memory()?;

    // Some shards fill before the table does, so a few keys are gone already.
    let held = tidegate.metrics()?.sum("active_keys")?;
    let own_bytes = (own_after - own_before) / held;
    if let Some(redis) = &redis {
        let stored = redis::keys(redis.address)?;
        ensure!(stored >= count as f64, "Redis holds only {stored} keys");
        let bytes = (redis_after - redis_before) / stored;
        report.at_most(&format!("{name}: Redis's memory for each"), bytes, 200.0, "B");
        report.note(&format!("{name}: Tidegate's memory for each"), own_bytes, "B");
    } else {
        ensure!(held >= count as f64 * 0.9, "Tidegate holds only {held} keys");
        report.at_most(&format!("{name}: memory for each"), own_bytes, 100.0, "B");
    }

    let evicting = p999(count / 2, &|n| count + n)?;
    let metrics = tidegate.metrics()?;
    metrics.require_no_fallback()?;

    // The extra millisecond is the grain of the load's timer.
    let unnoticed = 2.0 * steady + 1.0;
    report.note(&format!("{name}: p99.9 before, with {REGULARS} keys"), steady, "ms");
    report.at_most(&format!("{name}: p99.9 while growing"), growing, unnoticed, "ms");
    report.at_most(&format!("{name}: p99.9 while evicting"), evicting, unnoticed, "ms");
    Ok(())
}
