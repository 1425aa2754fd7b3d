//! What `simulate` found, as JSON and in words.

use std::io::{Result, Write};

use serde::Serialize;

use crate::algorithm::{Algorithm, Quota};
use crate::cli::table;
use crate::llm::Unit;
use crate::policy::Allowance;
use crate::replay::simulate::{COLUMNS, Sharing, SimResult, Simulated, Simulation};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Serialize)]
pub struct Report {
    /// One allowance, however many replicas share it.
    #[serde(flatten)]
    shared: SimResult,
    #[serde(skip_serializing_if = "Option::is_none")]
    independent: Option<SimResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partitioned: Option<SimResult>,
}

impl Report {
    pub fn of(simulation: &Simulation<'_>) -> Self {
        let apart = |sharing| (simulation.replicas > 1).then(|| simulation.run(sharing));
        Self {
            shared: simulation.run(Sharing::Shared),
            independent: apart(Sharing::Independent),
            partitioned: apart(Sharing::Partitioned),
        }
    }

    pub fn write(&self, simulation: &Simulation<'_>, out: &mut dyn Write) -> Result<()> {
        let length = humantime::format_duration(simulation.length).to_string();
        writeln!(
            out,
            "Limit:    {}",
            Allowance::Limited(simulation.quota).in_words(Unit::Requests)
        )?;
        writeln!(out, "Traffic:  {} for {length}\n", simulation.incoming)?;
        write_totals(&self.shared, out)?;
        write_timeline(&self.shared.simulated, &length, out)?;
        write_remarks(&self.shared.simulated, simulation.quota, out)?;

        let (Some(independent), Some(partitioned)) = (&self.independent, &self.partitioned) else {
            return Ok(());
        };
        let replicas = format!("{} replicas", simulation.replicas);
        let rows = [
            row("independent", independent),
            row("shared", &self.shared),
            row("partitioned", partitioned),
        ];
        writeln!(out)?;
        table::write(out, [&replicas, "burst", "rate", "bound", "admitted", "refused"], rows)
    }
}

fn write_totals(SimResult { bound, simulated, .. }: &SimResult, out: &mut dyn Write) -> Result<()> {
    let after = |seconds: Option<f64>| match seconds {
        Some(seconds) => format!("after {} s", (seconds * 100.0).round() / 100.0),
        None => "never".into(),
    };
    let rows = [
        ["admitted".into(), bound.admitted.to_string(), simulated.admitted.to_string()],
        ["refused".into(), bound.refused.to_string(), simulated.refused.to_string()],
        ["burst gone".into(), after(bound.exhausted_after_s), after(simulated.first_refusal_s)],
    ];
    table::write(out, ["", "bound", "simulated"], rows)
}

fn write_timeline(simulated: &Simulated, length: &str, out: &mut dyn Write) -> Result<()> {
    let columns = &simulated.timeline;
    let tallest = columns.iter().flatten().copied().max().unwrap_or(0).max(1);
    let bar = |count: u64| BARS[(count * 8).div_ceil(tallest) as usize];
    let admitted: String = columns.iter().map(|&[admitted, _]| bar(admitted)).collect();
    let refused: String = columns.iter().map(|&[_, refused]| bar(refused)).collect();

    writeln!(out, "\nadmitted  {admitted}")?;
    writeln!(out, "refused   {refused}")?;
    writeln!(out, "          0{length:>width$}\n", width = COLUMNS - 1)
}

fn write_remarks(simulated: &Simulated, quota: Quota, out: &mut dyn Write) -> Result<()> {
    if simulated.delayed > 0 {
        writeln!(out, "{} of those admitted stood in the queue.", simulated.delayed)?;
    }
    let (most, period) = (simulated.most_in_one_period, quota.rate().period_in_words());
    write!(out, "The most that passed within one {period} was {most}")?;
    if quota.algorithm() == Algorithm::FixedWindow && most as u64 > quota.capacity() {
        write!(out, ": a fixed window gives a full count on each side of a boundary")?;
    }
    writeln!(out, ".")
}

fn row(sharing: &str, finding: &SimResult) -> [String; 6] {
    [
        sharing.into(),
        finding.burst.to_string(),
        format!("{}/s", (finding.rate_per_s * 1000.0).round() / 1000.0),
        finding.bound.admitted.to_string(),
        finding.simulated.admitted.to_string(),
        finding.simulated.refused.to_string(),
    ]
}
