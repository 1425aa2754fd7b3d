//! `tidegate simulate`.

use std::io::{Result, Write};
use std::time::Duration;

use clap::{Args, value_parser};
use serde::Serialize;

use super::operate::Trouble;
use super::{Output, parsed, table};
use crate::algorithm::{Algorithm, Rate};
use crate::config::{Config, Quick, RateSpec};
use crate::policy::Allowance;
use crate::replay::simulate::{Arrivals, COLUMNS, Finding, MAX_REQUESTS, Sharing, Simulation};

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
    #[arg(long, value_enum, default_value = "steady")]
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

fn counted(text: &str) -> std::result::Result<Rate, String> {
    match parsed(text)? {
        RateSpec::Limited { rate, .. } => Ok(rate),
        _ => Err("expected a rate such as 50/s".into()),
    }
}

fn share(text: &str) -> std::result::Result<f64, String> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number
        .parse::<f64>()
        .ok()
        .map(|number| number / whole)
        .filter(|it| (0.0..=1.0).contains(it));
    share.ok_or_else(|| "expected a share such as 0.5 or 50%".into())
}

#[derive(Serialize)]
struct Report {
    /// One allowance, however many replicas share it.
    #[serde(flatten)]
    shared: Finding,
    #[serde(skip_serializing_if = "Option::is_none")]
    independent: Option<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partitioned: Option<Finding>,
}

impl Simulate {
    pub fn execute(self) -> anyhow::Result<()> {
        let Self {
            rate,
            burst,
            algorithm,
            queue,
            incoming,
            length,
            fill,
            arrivals,
            replicas,
            skew,
            seed,
            ..
        } = self;
        let quick = Quick {
            upstream: "http://localhost".into(),
            rate,
            burst,
            algorithm,
            queue,
            listen: None,
            redis: None,
        };
        let policy = &Config::quick(quick)?.rules.policy;
        let quota = policy.limits.iter().find_map(|limit| limit.allowances.own.quota());
        let quota = quota
            .ok_or_else(|| Trouble::Wrong("--rate has to be a number, such as 20/s".into()))?;
        let simulation =
            Simulation { policy, quota, incoming, length, fill, arrivals, replicas, skew, seed };
        if simulation.requests() > MAX_REQUESTS {
            return Err(Trouble::Wrong(format!(
                "that is more than {MAX_REQUESTS} requests; shorten --for"
            ))
            .into());
        }
        let apart = |sharing| (replicas > 1).then(|| simulation.run(sharing));
        let report = Report {
            shared: simulation.run(Sharing::Shared),
            independent: apart(Sharing::Independent),
            partitioned: apart(Sharing::Partitioned),
        };
        self.output.print(&report, |out| report.write(&simulation, out))
    }
}

impl Report {
    fn write(&self, simulation: &Simulation<'_>, out: &mut dyn Write) -> Result<()> {
        let (quota, length) = (simulation.quota, humantime::format_duration(simulation.length));
        writeln!(out, "Limit:    {}", Allowance::Limited(quota))?;
        writeln!(out, "Traffic:  {} for {length}\n", simulation.incoming)?;
        let Finding { bound, simulated, .. } = &self.shared;
        let after = |seconds: Option<f64>| {
            seconds.map_or("never".into(), |it| format!("after {} s", (it * 100.0).round() / 100.0))
        };
        let rows = [
            ["admitted".into(), bound.admitted.to_string(), simulated.admitted.to_string()],
            ["refused".into(), bound.refused.to_string(), simulated.refused.to_string()],
            ["burst gone".into(), after(bound.exhausted_after_s), after(simulated.first_refusal_s)],
        ];
        table::write(out, ["", "bound", "simulated"], rows)?;

        let tallest = simulated.timeline.iter().flatten().copied().max().unwrap_or(0).max(1);
        let height = |count: u64| {
            " ▁▂▃▄▅▆▇█".chars().nth((count * 8).div_ceil(tallest) as usize).unwrap_or('█')
        };
        let [admitted, refused] = [0, 1]
            .map(|kind| simulated.timeline.iter().map(|it| height(it[kind])).collect::<String>());
        writeln!(
            out,
            "\nadmitted  {admitted}\nrefused   {refused}\n          0{:>1$}\n",
            length.to_string(),
            COLUMNS - 1
        )?;
        if simulated.delayed > 0 {
            writeln!(out, "{} of those admitted stood in the queue.", simulated.delayed)?;
        }
        let (most, period) = (simulated.most_in_one_period, quota.rate().period_in_words());
        let straddles =
            quota.algorithm() == Algorithm::FixedWindow && most as u64 > quota.capacity();
        let why = if straddles {
            ": a fixed window gives a full count on each side of a boundary"
        } else {
            ""
        };
        writeln!(out, "The most that passed within one {period} was {most}{why}.")?;

        let Some((independent, partitioned)) =
            self.independent.as_ref().zip(self.partitioned.as_ref())
        else {
            return Ok(());
        };
        let rows =
            [("independent", independent), ("shared", &self.shared), ("partitioned", partitioned)]
                .map(|(name, it)| {
                    let [burst, bound, admitted, refused] =
                        [it.burst, it.bound.admitted, it.simulated.admitted, it.simulated.refused]
                            .map(|it| it.to_string());
                    [
                        name.into(),
                        burst,
                        format!("{}/s", (it.rate_per_s * 1000.0).round() / 1000.0),
                        bound,
                        admitted,
                        refused,
                    ]
                });
        writeln!(out)?;
        table::write(
            out,
            [
                &format!("{} replicas", simulation.replicas),
                "burst",
                "rate",
                "bound",
                "admitted",
                "refused",
            ],
            rows,
        )
    }
}
