//! Measures Tidegate beside nginx on loopback: `cargo bench --bench compare -- --help`.
//!
//! The proxy has one worker and a core to itself; wrk, the upstream and Redis share another. The
//! figure that matters is CPU time per request, which stays steady where throughput does not.
//! Only ratios within one run carry over to another machine.

mod contender;
mod cpu;
mod loopback;
mod machine;
mod nginx;
mod redis;
mod report;
mod round;
mod server;
mod tidegate;
mod wrk;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, value_parser};

use crate::machine::Cores;
use crate::report::Row;

/// Measures Tidegate's CPU time per request beside nginx's.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench compare --")]
struct Options {
    /// Run only contenders whose name contains one of these, and their peers
    filters: Vec<String>,

    /// Rounds to take the median of
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// Length of each measurement, at most 30
    // Warm-up included, a round has to end before a refusing limit hands out its next token.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=30))]
    seconds: u32,

    /// The build to measure; repeat it to compare builds
    #[arg(long = "tidegate", value_name = "PATH", default_value = env!("CARGO_BIN_EXE_tidegate"))]
    builds: Vec<PathBuf>,

    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn main() -> Result<()> {
    let Options { filters, rounds, seconds, builds, .. } = Options::parse();
    let mut rows: Vec<Row> =
        contender::select(&builds, &filters)?.into_iter().map(Row::new).collect();
    machine::require_tools()?;
    let cores = Cores::pick()?;

    // Rounds are interleaved so that a slow spell of the machine falls on every contender.
    for round in 1..=rounds {
        for Row { contender, samples } in &mut rows {
            let sample = round::measure(contender, cores, seconds)
                .with_context(|| format!("{} failed in round {round}", contender.name))?;
            eprintln!("round {round}/{rounds}: {:6.1} µs  {}", sample.cpu_us(), contender.name);
            samples.push(sample);
        }
    }

    println!(
        "\nMedian of {rounds} × {seconds} s, {} connections, {} client addresses.",
        wrk::CONNECTIONS,
        wrk::ADDRESSES
    );
    for (number, build) in (1..).zip(&builds) {
        println!("Build #{number}: {}", build.display());
    }
    report::print(&rows);
    Ok(())
}
