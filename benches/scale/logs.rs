//! Redis's time for a request under a sliding log, with few entries in it and with the most.

use anyhow::Result;

use crate::common::load::Load;
use crate::common::report::Report;
use crate::common::{client, redis};
use crate::lab::Lab;

/// At this rate each request has a call to itself, and lets one entry expire.
const RATE: u64 = 900;

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let micros = |period: &str| -> Result<f64> {
        let redis = redis::start(&lab.cores.others)?;
        let limit = format!("[limits.log]\nalgorithm = 'sliding-log'\nrate = '10000/{period}'\n");
        let tidegate = lab.tidegate(Some(&redis), &limit)?;
        let send = |seconds: u64| {
            let load = Load::of(RATE * seconds).at(RATE as f64);
            load.run(tidegate.server.address, |_| client::get("/", 0))?.require_status(&[200])
        };
        send(12)?;
        let before = redis::script_time(redis.address)?;
        send(10)?;
        tidegate.metrics()?.require_no_fallback()?;
        Ok((redis::script_time(redis.address)? - before) / (RATE * 10) as f64)
    };

    let (short, long) = (micros("11ms")?, micros("11s")?);
    report.note("sliding log of 10 entries: Redis's time for a request", short, "µs");
    report.at_most("sliding log of 9,900 entries: the same", long, short * 2.0, "µs");
    Ok(())
}
