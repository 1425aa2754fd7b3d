//! What `replay` found, for the terminal.

use std::io::{Result, Write};

use crate::cli::table::{self, printable};
use crate::replay::report::words::{CAVEAT, NEXT_STEPS, percent, when};
use crate::replay::report::{Hit, LimitReport, Percentiles, Recommendation, Report};

const HITS_SHOWN: usize = 5;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    for warning in &report.warnings {
        writeln!(out, "WARNING: {}\n", printable(warning))?;
    }
    let (first, last) = (when(report.first), when(report.last));
    writeln!(out, "{} requests, from {first} to {last} UTC.", report.requests)?;
    for line in report.totals_in_words().iter().chain(&report.formats_in_words()) {
        writeln!(out, "{}", printable(line))?;
    }
    report.notes.iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))?;

    for (name, limit) in &report.limits {
        write_limit(name, limit, out)?;
    }
    if report.limits.values().any(|limit| limit.lead().is_some()) {
        writeln!(out, "\n{NEXT_STEPS}")?;
    }
    writeln!(out, "\n{CAVEAT}")
}

fn write_limit(name: &str, limit: &LimitReport, out: &mut dyn Write) -> Result<()> {
    let mode = if limit.is_enforced { String::new() } else { format!(" ({})", limit.mode) };
    match limit.allowance.as_ref().zip(limit.in_words()) {
        Some((allowance, result)) => writeln!(out, "\n== {name}{mode}: {allowance}\n{result}")?,
        None => writeln!(
            out,
            "\n== There is no config, so this recommends a limit for each of the {} addresses.",
            limit.keys
        )?,
    }
    if let Some(lead) = limit.lead() {
        writeln!(out, "Recommended: {}", lead.choice.sentence)?;
    }
    let (Percentiles { p50, p95, p99, max }, unit) = (&limit.peak, &limit.peak_unit);
    if *max > 0 {
        writeln!(out, "Each caller's peak ({unit}): p50 {p50}, p95 {p95}, p99 {p99}, max {max}.")?;
    }
    limit.notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?;

    if !limit.hits_to_show().is_empty() {
        writeln!(out)?;
        let row = |Hit { who, requests, refused, first, last }: &Hit| {
            [who.clone(), refused.to_string(), requests.to_string(), when(*first), when(*last)]
        };
        let verb =
            if limit.is_enforced && limit.allowance.is_some() { "refused" } else { "would refuse" };
        let rows = limit.hits_to_show().iter().take(HITS_SHOWN).map(row);
        table::write(out, ["hit hardest", verb, "of", "first", "last"], rows)?;
    }

    let Some(lead) = limit.lead() else { return Ok(()) };
    let row = |Recommendation { untouched_percent, choice, .. }: &Recommendation| {
        let requests = format!("{} ({})", choice.refused, percent(choice.refused, limit.matched));
        [
            format!("{untouched_percent}% of callers"),
            choice.in_words.clone(),
            requests,
            choice.keys_refused.to_string(),
        ]
    };
    writeln!(out)?;
    table::write(
        out,
        ["spares", "numbers", "requests refused", "callers refused"],
        limit.recommended.iter().map(row),
    )?;
    write!(out, "\n{}", lead.toml)
}
