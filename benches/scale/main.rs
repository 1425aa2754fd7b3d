//! Checks that Tidegate stays flat as its work grows: `cargo bench --bench scale -- --help`.
//!
//! Tidegate has one worker and a core to itself; the load, the upstream and Redis share another.
//! Each figure is printed beside its target, and one that misses it fails the run.

#[path = "../common/mod.rs"]
mod common;
mod config;
mod idle;
mod keys;
mod lab;
mod logs;
mod overload;
mod pauses;
mod plans;
mod saving;
mod script;
mod soak;
mod tenants;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use crate::common::report::Report;
use crate::common::tidegate::Store;
use crate::config::Shape;
use crate::lab::Lab;

/// Checks Tidegate's memory, latency and cost at the usual size and at ten times that.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench scale --")]
struct Options {
    /// The parts to run; all of them if none is named
    parts: Vec<Part>,

    /// Leave out the tenfold size of the parts with keys, which take minutes
    #[arg(long)]
    quick: bool,

    /// Length of the soak
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,

    /// The build to measure
    #[arg(long = "tidegate", value_name = "PATH", default_value = env!("CARGO_BIN_EXE_tidegate"))]
    build: PathBuf,

    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// 100,000 and 1,000,000 live keys in memory: bytes a key, and pauses
    MemoryKeys,
    /// The same in Redis
    RedisKeys,
    /// 1,000,000 keys, of which 5,000 change each second: the cost of saving them
    Saving,
    /// Redis's time for a token bucket, in batches and alone
    Script,
    /// Sliding logs of 10 and 9,900 entries: Redis's time for a request
    Logs,
    /// 100 and 1,000 limits: CPU time per request, and time to reload
    Limits,
    /// The same for 10,000 and 100,000 API keys
    ApiKeys,
    /// A file of 1,000,000 tenants: memory, and the cost of watching it
    Tenants,
    /// Recorded usage and templates: their cost for a request, and a month's export
    Plans,
    /// 1,000 and 10,000 idle connections: memory for each
    Idle,
    /// Twice as many requests as Tidegate and Redis can answer
    Overload,
    /// Changing keys, aborted clients, reloads and Redis restarts
    Soak,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let lab = Lab::open(&options.build)?;
    let mut report = Report::begin();
    for &part in parts {
        // The later parts are still worth their figures.
        if let Err(error) = run(part, &options, &lab, &mut report) {
            report.broke(&error.context(format!("{part:?} did not finish")));
        }
    }
    report.end()
}

fn run(part: Part, options: &Options, lab: &Lab, report: &mut Report) -> Result<()> {
    let key_counts: &[u64] = if options.quick { &[100_000] } else { &[100_000, 1_000_000] };
    match part {
        Part::MemoryKeys => {
            key_counts.iter().try_for_each(|&count| keys::run(lab, report, Store::Memory, count))
        }
        Part::RedisKeys => {
            key_counts.iter().try_for_each(|&count| keys::run(lab, report, Store::Redis, count))
        }
        Part::Saving => saving::run(lab, report),
        Part::Script => script::run(lab, report),
        Part::Logs => logs::run(lab, report),
        Part::Limits => [Shape::Paths, Shape::Regexes, Shape::Hosts, Shape::Tenants]
            .into_iter()
            .try_for_each(|shape| config::run(lab, report, shape, [100, 1_000])),
        Part::ApiKeys => config::run(lab, report, Shape::ApiKeys, [10_000, 100_000]),
        Part::Tenants => tenants::run(lab, report),
        Part::Plans => plans::run(lab, report),
        Part::Idle => [1_000, 10_000].into_iter().try_for_each(|n| idle::run(lab, report, n)),
        Part::Overload => overload::run(lab, report),
        Part::Soak => soak::run(lab, report, Duration::try_from_secs_f64(options.minutes * 60.0)?),
    }
}
