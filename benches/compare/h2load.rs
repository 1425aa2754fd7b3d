//! HTTP/2 load: a few connections, with as many requests in flight as wrk keeps.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::common::load::CONNECTIONS;
use crate::common::machine::{self, Pin};
use crate::common::tally::Tally;
use crate::work::Work;

pub fn run(pin: &Pin, target: SocketAddr, work: Work, seconds: u32) -> Result<Tally> {
    let folder = TempDir::with_prefix("tidegate-bench-")?;
    let urls = (0..work.clients()).map(|client| format!("https://{target}/?client={client}\n"));
    fs::write(folder.path().join("urls"), urls.collect::<String>())?;

    let connections = if work == Work::TwoWorkers { 3 } else { 4 };
    let report = machine::output(
        pin.command("h2load")?
            .current_dir(&folder)
            .args(["--npn-list=h2", "--input-file=urls", "--log-file=log"])
            .arg(format!("--clients={connections}"))
            .arg(format!("--max-concurrent-streams={}", CONNECTIONS / connections))
            .arg(format!("--duration={seconds}")),
    )?;
    ensure!(report.contains(" 0 failed, 0 errored, 0 timeout"), "h2load reported:\n{report}");

    // The report has only classes of status; the log has each one.
    let answers = fs::read_to_string(folder.path().join("log"))?
        .lines()
        .map(|line| parse(line).with_context(|| format!("h2load logged {line:?}")))
        .collect::<Result<_>>()?;
    Ok(Tally::new(Duration::from_secs(seconds.into()), answers))
}

/// A line of the log has a request's start, its status and its duration in microseconds.
fn parse(line: &str) -> Option<(u16, Duration)> {
    let mut fields = line.split('\t').skip(1);
    Some((fields.next()?.parse().ok()?, Duration::from_micros(fields.next()?.parse().ok()?)))
}
