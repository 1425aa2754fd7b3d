//! Measures Tidegate beside its peers on loopback: `cargo bench --bench compare -- --help`.
//!
//! The proxy has one worker and a core to itself; the load, the upstream and Redis share another.
//! The figure that matters is CPU time per request, which stays steady where throughput does not.
//! Only ratios within one run carry over to another machine.

#[path = "../common/mod.rs"]
mod common;
mod contender;
mod h2load;
mod latency;
mod options;
mod peers;
mod report;
mod round;
mod stage;
mod work;
mod wrk;

use anyhow::{Context, Result};
use clap::Parser;

use crate::common::{load, machine};
use crate::options::Options;
use crate::report::Row;

fn main() -> Result<()> {
    let options = Options::parse();
    let Options { rounds, seconds, ref builds, .. } = options;
    let mut rows: Vec<Row> = options.contenders()?.into_iter().map(Row::new).collect();
    let timed_builds = if options.wants(latency::NAME) { &builds[..] } else { &[] };
    let mut latencies: Vec<_> = timed_builds.iter().map(|build| (build, Vec::new())).collect();

    machine::require(machine::BASIC_TOOLS)?;
    for Row { contender, .. } in &rows {
        machine::require(&contender.tools()).with_context(|| {
            format!("cannot run {0}; `--skip {0}` leaves it out", contender.name)
        })?;
    }
    let cores = machine::prepare()?;

    // Rounds are interleaved so that a slow spell of the machine falls on every contender.
    for round in 1..=rounds {
        let failed = |name: &str| format!("{name} failed in round {round}");
        for Row { contender, samples } in &mut rows {
            let sample = round::measure(contender, &cores, seconds)
                .with_context(|| failed(&contender.name))?;
            eprintln!("round {round}/{rounds}: {:6.1} µs  {}", sample.cpu_us(), contender.name);
            samples.push(sample);
        }
        for (build, samples) in &mut latencies {
            let sample = latency::measure(build, &cores, seconds);
            samples.push(sample.with_context(|| failed(latency::NAME))?);
        }
    }

    println!(
        "\nMedian of {rounds} × {seconds} s, {} requests in flight, {} clients.",
        load::CONNECTIONS,
        work::CLIENTS
    );
    for (number, build) in (1..).zip(builds) {
        println!("Build #{number}: {}", build.display());
    }
    report::print(&rows);
    for (number, (_, samples)) in (1..).zip(&latencies) {
        println!("\nRedis checks of build #{number}: {}", latency::summary(samples));
    }
    Ok(())
}
