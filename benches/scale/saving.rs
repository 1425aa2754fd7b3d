//! What it costs to keep a large table saved while a small part of it changes.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::client;
use crate::common::load::Load;
use crate::common::report::Report;
use crate::keys::{SETTLE, UNSEEN_MS};
use crate::lab::{Lab, MB};

const KEYS: u64 = 1_000_000;
const CHANGES_PER_SECOND: f64 = 5000.0;
/// Long enough for the saved log to be compacted once.
const SECONDS: u64 = 180;

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let start = |rate| {
        let limit = format!("[limits.per-ip]\nrate = '{rate}'\nburst = 100000\n");
        lab.tidegate(None, &format!("[memory]\nmax_keys = {}\n{limit}", KEYS * 11 / 10))
    };
    // The control's keys recover at once, so it saves nothing.
    let (mut tidegate, control) = (start("1/h")?, start("1000/s")?);
    Load::of(KEYS).run(tidegate.server.address, |n| client::get("/", n))?.require_status(&[200])?;
    std::thread::sleep(SETTLE);

    let scattered = |n: u64| n.wrapping_mul(7919) % KEYS;
    let (before, requests) =
        (tidegate.server.thread_cpu_time("saver")?, CHANGES_PER_SECOND as u64 * SECONDS);
    let subjects = [(&control, &scattered as _), (&tidegate, &scattered as _)];
    let [unsaved, saved] = crate::pauses::compare(subjects, CHANGES_PER_SECOND, requests)?;
    // The control takes every other second, in which the saver goes on compacting.
    let busy = (tidegate.server.thread_cpu_time("saver")? - before).as_secs_f64();

    report.at_most("saving: share of a core", busy * 100.0 / SECONDS as f64, 5.0, "%");
    report.note("saving: the control's request p99.9", unsaved.request, "ms");
    report.at_most("saving: request p99.9", saved.request, unsaved.request + UNSEEN_MS, "ms");
    report.note("saving: the control's check p99.9", unsaved.check * 1e3, "µs");
    report.note("saving: check p99.9", saved.check * 1e3, "µs");
    report.note("saving: on disk", tidegate.server.size_of("tidegate")? as f64 / MB, "MB");

    std::thread::sleep(Duration::from_secs(2));
    tidegate.server.signal("KILL")?;
    tidegate.server.stop();
    let starting = Instant::now();
    tidegate.resume()?;
    report.note("saving: the start after a crash", starting.elapsed().as_secs_f64() * 1e3, "ms");
    std::thread::sleep(SETTLE);
    report.at_least(
        "saving: keys after it",
        tidegate.metrics()?.sum("active_keys")?,
        KEYS as f64,
        "",
    );
    Ok(())
}
