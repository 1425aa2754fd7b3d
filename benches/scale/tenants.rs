//! A tenants file with a million tenants in it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::report::Report;
use crate::lab::{self, Lab, ROOMY_LIMIT};

const TENANTS: u32 = 1_000_000;
const WATCHED_FOR: Duration = Duration::from_secs(10);

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let tidegate = lab.tidegate(None, ROOMY_LIMIT)?;
    let (server, without) = (&tidegate.server, tidegate.server.memory()?);
    let tenant = |n| format!("[tenants.tenant-{n}]\nplan = 'pro'\napi_keys = 'sha256:{n:064}'\n");
    server.replace_file("tenants.toml", &(0..TENANTS).map(tenant).collect::<String>())?;

    let started = Instant::now();
    tidegate.reload(&format!("{ROOMY_LIMIT}[identity]\ntenants_file = 'tenants.toml'"))?;
    lab::wait_until(Duration::from_secs(60), || {
        Ok(tidegate.metrics()?.sum("config_reloads_total").is_ok_and(|reloads| reloads > 0.0))
    })?;
    report.note("a million tenants: reload", started.elapsed().as_secs_f64(), "s");
    report.at_least("a million tenants: loaded", tidegate.metrics()?.sum("config_valid")?, 1.0, "");

    // A file is read again while it is new, and the allocator takes a while to give memory back.
    sleep(WATCHED_FOR);
    let before = server.cpu_time()?;
    sleep(WATCHED_FOR);
    let busy = (server.cpu_time()? - before).div_duration_f64(WATCHED_FOR);
    report.at_most("a million tenants: share of a core when idle", busy * 100.0, 1.0, "%");
    report.at_most(
        "a million tenants: for each",
        (server.memory()? - without) / f64::from(TENANTS),
        500.0,
        "bytes",
    );
    Ok(())
}
