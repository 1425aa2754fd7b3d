//! Twice as many requests as can be answered: Tidegate must keep on, and not blame Redis.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::load::{self, Load};
use crate::common::report::Report;
use crate::common::tally::millis;
use crate::common::{client, redis};
use crate::lab::{self, Lab, MB, ROOMY_LIMIT};

const CLIENTS: u64 = 10_000;
/// Each soon has a request waiting: a backlog longer than the 200 ms that a check may take.
const CONNECTIONS: usize = 8_000;
const DURATION: Duration = Duration::from_secs(10);

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let redis = redis::start(&lab.cores.others)?;
    let tidegate = lab.tidegate(Some(&redis), ROOMY_LIMIT)?;
    let target = tidegate.server.address;
    let capacity = load::capacity(target, CLIENTS)?;
    report.note("overload: capacity", capacity, "/s");

    let flood = Load::lasting(DURATION).over(CONNECTIONS).at(2.0 * capacity);
    let mut slowest_redis = Duration::ZERO;
    let (tally, memory) = lab::watching(
        || flood.run(target, |n| client::get("/", n % CLIENTS)),
        Duration::from_millis(250),
        || {
            // Tells a Redis that has stalled from one that Tidegate has queued too much for.
            let asked = Instant::now();
            redis::keys(redis.address)?;
            slowest_redis = slowest_redis.max(asked.elapsed());
            tidegate.server.memory()
        },
    )?;
    let fallbacks = tidegate.metrics()?.fallback_decisions();
    let forwarded = tally.responses_by_status.get(&200).copied().unwrap_or_default();
    let (early, late) = memory.split_at(memory.len() / 2);
    let peak = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max) / MB;

    report.at_least("overload: answered", tally.rate(), capacity / 2.0, "/s");
    report.note("overload: p99 delay since a request was due", millis(tally.p99), "ms");
    report.note("overload: Redis's slowest answer to another client", millis(slowest_redis), "ms");
    report.at_most("overload: decisions by the fallback", fallbacks, 0.0, "");
    report.at_most("overload: not forwarded", (tally.requests() - forwarded) as f64, 0.0, "");
    report.note("overload: peak memory in the first half", peak(early), "MB");
    report.at_most("overload: peak memory in the second half", peak(late), peak(early) * 1.1, "MB");
    Ok(())
}
