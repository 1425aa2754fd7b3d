//! A month in which each of 100,000 tenants called on every day.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tidegate::algorithm::Calendar;
use tidegate::clock;
use tidegate::history::History;
use tidegate::usage::{Account, Day, Row, Totals, UsageBuffer};

use super::{Subject, tables};
use crate::common::report::Report;
use crate::common::tidegate::Store;
use crate::common::{machine, redis};
use crate::lab::{self, Lab, MB};

const TENANTS: u64 = 100_000;
const DAYS: i32 = 31;
const TOKEN: &str = "the-token-of-the-benchmark";

pub fn run(lab: &Lab, report: &mut Report, store: Store) -> Result<()> {
    let mut subject = Subject::start(
        lab,
        store,
        &format!("[admin.tokens.a]\nrole = 'viewer'\ntoken = '{TOKEN}'\n{}", tables("1", true)),
    )?;
    let Day(today) = Day::of(Calendar::default().date(clock::now()));
    let first = Day(today - DAYS + 1);
    let bytes = fill(&mut subject, first)?;
    let name = |figure: &str| format!("a month of 100,000 tenants in {}: {figure}", store.name());
    report.note(&name("for each tenant and day"), bytes / (TENANTS * DAYS as u64) as f64, "bytes");

    let mut command = Command::new(&lab.build);
    command.args(["usage", "--csv", "--by", "day", "--from", &first.date().to_string()]);
    command.arg(format!("--admin={}", subject.tidegate.admin)).env("TIDEGATE_ADMIN_TOKEN", TOKEN);
    let look = || {
        let asked = Instant::now();
        subject.redis.iter().try_for_each(|redis| redis::keys(redis.address).map(drop))?;
        Ok((asked.elapsed(), subject.tidegate.server.memory()?))
    };
    let started = Instant::now();
    let (csv, looks) =
        lab::watching(|| machine::output(&mut command), Duration::from_millis(20), look)?;
    report.at_most(&name("export by day"), started.elapsed().as_secs_f64(), 30.0, "s");
    ensure!(csv.lines().count() as u64 == 1 + TENANTS * DAYS as u64, "rows are missing");

    let peak = looks.iter().map(|look| look.1).fold(0.0, f64::max);
    report.at_most(&name("the server's memory"), peak / MB, 100.0, "MB");
    if subject.redis.is_some() {
        let longest = looks.iter().map(|look| look.0).max().unwrap_or_default();
        report.at_most(&name("longest wait"), longest.as_secs_f64() * 1e3, 50.0, "ms");
    }
    Ok(())
}

/// Writes the stored formats directly, since real requests would take a month. Returns their bytes.
fn fill(subject: &mut Subject, Day(first): Day) -> Result<f64> {
    let days = (first..first + DAYS).map(|day| rows_of(Day(day)));
    if let Some(server) = &subject.redis {
        let before = redis::used_memory(server.address)?;
        let mut connection =
            ::redis::Client::open(format!("redis://{}", server.address))?.get_connection()?;
        for rows in days {
            let mut pipe = ::redis::pipe();
            for Row { day: Day(day), bucket, name, totals: Totals { requests, refused, units } } in
                rows?
            {
                let key = format!("tidegate:{{fleet}}:usage:{day}:{bucket}");
                pipe.cmd("HSET").arg(key).arg(name).arg(format!("{requests} {refused} {units}"));
            }
            pipe.exec(&mut connection)?;
        }
        return Ok(redis::used_memory(server.address)? - before);
    }

    subject.tidegate.server.stop();
    let states = fs::read_dir(subject.tidegate.server.folder().join("tidegate"))?;
    let folder = states
        .flatten()
        .map(|entry| entry.path())
        .find(|path| path.is_dir())
        .context("there is no state")?;
    let history = History::new(Some(&folder), false);
    for rows in days {
        let rows = rows?;
        history.run_here(|database| tidegate::usage::table::add(database, &rows))?;
    }
    subject.tidegate.resume()?;
    Ok(fs::metadata(folder.join("history.db"))?.len() as f64)
}

fn rows_of(day: Day) -> Result<Vec<Row>> {
    let (buffer, mut rows) = (UsageBuffer::default(), Vec::new());
    for n in 0..TENANTS {
        let account = Account {
            limit: "monthly".into(),
            tenant: Some(format!("tenant-{n:06}").into()),
            user: None,
        };
        buffer.add(account, day, Totals { requests: n % 5000, refused: n % 7, units: n % 5000 });
    }
    buffer.drain(|all| {
        rows = all;
        anyhow::Ok(())
    })?;
    Ok(rows)
}
