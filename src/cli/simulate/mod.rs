//! `tidegate simulate`.

mod report;

use std::time::Duration;

use anyhow::bail;
use clap::{Args, value_parser};

use self::report::Report;
use super::exit::CliError;
use super::flags::{Output, parsed};
use crate::algorithm::{Algorithm, Rate};
use crate::config::{Config, FlagConfig, RateSpec};
use crate::llm::Unit;
use crate::replay::simulate::{Arrivals, MAX_REQUESTS, Simulation};

#[derive(Args)]
pub struct Simulate {
    /// The limit's rate, such as 20/s
    #[arg(long, value_parser = parsed::<RateSpec>)]
    rate: RateSpec,
    /// [default: the rate's count]
    #[arg(long, value_name = "N")]
    burst: Option<u64>,
    /// The traffic, such as 50/s
    #[arg(long, value_name = "RATE", value_parser = counted)]
    incoming: Rate,
    /// How long it lasts, such as 5s
    #[arg(long = "for", value_name = "DURATION", value_parser = parsed::<Duration>)]
    length: Duration,
    /// token-bucket, leaky-bucket, fixed-window, sliding-window or sliding-log
    #[arg(long, value_parser = parsed::<Algorithm>)]
    algorithm: Option<Algorithm>,
    /// For a leaky bucket: how many may wait
    #[arg(long, value_name = "N")]
    queue: Option<u32>,
    /// How full the bucket is at the start, from 0 to 1 or as a percentage
    #[arg(long, value_name = "SHARE", default_value = "1", value_parser = share)]
    fill: f64,
    #[arg(long, value_enum, ignore_case = true, default_value = "steady")]
    arrivals: Arrivals,
    /// Compare this many replicas: independent, shared and partitioned
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    replicas: u32,
    /// The share of requests that goes to one replica [default: an equal one]
    #[arg(long, value_name = "SHARE", value_parser = share, requires = "replicas")]
    skew: Option<f64>,
    /// For Poisson arrivals and uneven routing
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    output: Output,
}

fn counted(text: &str) -> Result<Rate, String> {
    match parsed(text)? {
        RateSpec::Limited { rate, unit: Unit::Requests, .. } => Ok(rate),
        _ => Err("expected a rate such as 50/s".into()),
    }
}

fn share(text: &str) -> Result<f64, String> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    match number.parse::<f64>().map(|number| number / whole) {
        Ok(share @ 0.0..=1.0) => Ok(share),
        _ => Err("expected a share such as 0.5 or 50%".into()),
    }
}

impl Simulate {
    pub fn execute(self) -> anyhow::Result<()> {
        let config = Config::from_flags(FlagConfig {
            burst: self.burst,
            algorithm: self.algorithm,
            queue: self.queue,
            ..FlagConfig::new("http://localhost".into(), self.rate)
        })?;
        let limiter = &config.rules.limiter;
        let Some(quota) =
            limiter.policy.limits.iter().find_map(|limit| limit.allowances.own.quota())
        else {
            bail!(CliError::Usage("--rate has to be a number, such as 20/s".into()));
        };

        let Self { incoming, length, fill, arrivals, replicas, skew, seed, .. } = self;
        let simulation =
            Simulation { limiter, quota, incoming, length, fill, arrivals, replicas, skew, seed };
        if simulation.requests() > MAX_REQUESTS {
            let message = format!("that is more than {MAX_REQUESTS} requests; shorten --for");
            bail!(CliError::Usage(message));
        }

        let report = Report::of(&simulation);
        self.output.print(&report, |out| report.write(&simulation, out))
    }
}
