//! Measures what it costs to count a model's tokens: `cargo bench --bench llm -- --help`.
//!
//! The proxy has one worker and a core to itself; the load and a stand-in model server share
//! another. Each figure is printed beside its target, and one that misses it fails the run.

mod chat;
#[path = "../common/mod.rs"]
mod common;
mod lab;
mod large_request;
mod litellm;
mod open_streams;
mod stand_in;
mod streaming;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};

use crate::common::report::Report;
use crate::lab::Lab;

/// Measures the CPU time, latency and memory that a limit on tokens costs.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench llm --")]
struct Options {
    /// The parts to run; all of them if none is named
    parts: Vec<Part>,

    /// Rounds to take the median of
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,

    /// Length of each measurement of CPU time
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,

    /// The build to measure
    #[arg(long = "tidegate", value_name = "PATH", default_value = env!("CARGO_BIN_EXE_tidegate"))]
    build: PathBuf,

    /// The benchmark starts a copy of itself with this, to be the model server.
    #[arg(long, hide = true)]
    stand_in: Option<SocketAddr>,

    /// Cargo passes this to every benchmark.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// A stream of 500 events: CPU time with a limit on tokens, and with one on requests
    Streaming,
    /// A request of 1 MB: the latency that Tidegate adds
    LargeRequest,
    /// 5,000 open streams: memory for each
    OpenStreams,
    /// Requests per CPU-second beside LiteLLM's proxy, if `litellm` is on the PATH
    Litellm,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(address) = options.stand_in {
        return stand_in::serve(address);
    }

    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let lab = Lab::open(&options.build, options.rounds, Duration::from_secs(options.seconds))?;
    let mut report = Report::begin();
    for part in parts {
        let run = match part {
            Part::Streaming => streaming::run,
            Part::LargeRequest => large_request::run,
            Part::OpenStreams => open_streams::run,
            Part::Litellm => litellm::run,
        };
        // The later parts are still worth their figures.
        if let Err(error) = run(&lab, &mut report) {
            report.broke(&error.context(format!("{part:?} did not finish")));
        }
    }
    report.end()
}
