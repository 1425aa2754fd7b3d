//! Many live keys: the bytes that each takes, whether adding or evicting them stalls requests, and
//! what it takes to carry them through a restart.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::common::report::Report;
use crate::common::tidegate::{Store, Tidegate};
use crate::common::{load, redis};
use crate::lab::Lab;
use crate::pauses::{self, Latency};

/// The clients of the warm-up and of the control, whose keys are too few to count.
const REGULARS: u64 = 100;
/// Long enough for the gauges to catch up, and the allocator to hand back outgrown tables.
pub const SETTLE: Duration = Duration::from_secs(3);

/// What a check in memory may take at p99.9. Growing and evicting happen inside checks.
const UNNOTICED_MS: f64 = 1.0;

/// What growing or evicting may add to a request's p99.9. That figure moves by a few milliseconds
/// by itself, as the load, the upstream and Redis take turns on their core.
pub const UNSEEN_MS: f64 = 5.0;

pub fn run(lab: &Lab, report: &mut Report, store: Store, count: u64) -> Result<()> {
    let name = format!("{count} keys in {}", store.name());
    // One request keeps its key live for an hour.
    let tables =
        format!("[memory]\nmax_keys = {count}\n[limits.per-ip]\nrate = '1/h'\nburst = 100000\n");
    let start = || -> Result<_> {
        let redis = (store == Store::Redis).then(|| redis::start(&lab.cores.others)).transpose()?;
        Ok((lab.tidegate(redis.as_ref(), &tables)?, redis))
    };
    let ((mut tidegate, redis), (control, _controls_redis)) = (start()?, start()?);
    load::capacity(control.server.address, REGULARS)?;
    // Capacity can halve from one second to the next, and a backlog is not a pause.
    let rate = load::capacity(tidegate.server.address, REGULARS)? / 4.0;
    report.note(&format!("{name}: a quarter of capacity"), rate, "/s");

    let memory = || -> Result<(f64, f64)> {
        thread::sleep(SETTLE);
        let in_redis = redis.as_ref().map(|r| redis::used_memory(r.address)).transpose()?;
        Ok((tidegate.server.memory()?, in_redis.unwrap_or_default()))
    };

    let add_keys = |first: u64, keys| {
        pauses::compare([(&control, &|n| n % REGULARS), (&tidegate, &|n| first + n)], rate, keys)
    };

    let (own_before, redis_before) = memory()?;
    let growing = add_keys(0, count)?;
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

    let evicting = add_keys(count, count / 2)?;
    tidegate.metrics()?.require_no_fallback()?;
    control.metrics()?.require_no_fallback()?;

    judge(report, store, &format!("{name}, growing"), growing);
    judge(report, store, &format!("{name}, evicting"), evicting);
    restart(report, &name, &mut tidegate)
}

fn restart(report: &mut Report, name: &str, tidegate: &mut Tidegate) -> Result<()> {
    let held = |tidegate: &Tidegate| {
        thread::sleep(SETTLE);
        tidegate.metrics()?.sum("active_keys")
    };
    let millis_since = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
    let before = held(tidegate)?;

    let stopping = Instant::now();
    tidegate.server.stop();
    report.note(&format!("{name}: a stop"), millis_since(stopping), "ms");
    let bytes = tidegate.server.size_of("tidegate")? as f64;
    report.note(&format!("{name}: disk for each"), bytes / before, "B");

    let starting = Instant::now();
    tidegate.resume()?;
    report.note(&format!("{name}: the next start"), millis_since(starting), "ms");
    report.at_least(&format!("{name}: held after the restart"), held(tidegate)?, before, "");
    Ok(())
}

fn judge(report: &mut Report, store: Store, name: &str, [control, latency]: [Latency; 2]) {
    let Latency { request, request_in_all_spells, check, slowest_check } = latency;
    report.note(&format!("{name}: the control's request p99.9"), control.request, "ms");
    report.at_most(&format!("{name}: request p99.9"), request, control.request + UNSEEN_MS, "ms");
    report.note(&format!("{name}: the same, stolen time included"), request_in_all_spells, "ms");
    report.note(&format!("{name}: slowest check"), slowest_check, "ms");
    let (figure, micros) = (format!("{name}: check p99.9"), check * 1e3);
    match store {
        Store::Memory => report.at_most(&figure, micros, UNNOTICED_MS * 1e3, "µs"),
        // Redis shares a core with the load, so its answers wait for that.
        Store::Redis => report.note(&figure, micros, "µs"),
    }
}
