//! What `replay` found, for the terminal.

use std::io::{Result, Write};

use crate::cli::table::{self, printable};
use crate::replay::report::{CAVEAT, Hit, LimitReport, Percentiles, Recommendation, Report, when};

const HITS_SHOWN: usize = 5;

pub fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let Report { requests, admitted, refused, undecided, .. } = *report;
    let (first, last) = (when(report.first), when(report.last));
    writeln!(out, "{requests} requests, from {first} to {last} UTC.")?;
    writeln!(out, "{admitted} admitted and {refused} refused ({}).", percent(refused, requests))?;
    if undecided > 0 {
        writeln!(out, "{undecided} never came before the limits.")?;
    }
    report.notes.iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))?;
    for (name, limit) in &report.limits {
        write_limit(name, limit, out)?;
    }
    writeln!(out, "\n{CAVEAT}")
}

fn write_limit(name: &str, limit: &LimitReport, out: &mut dyn Write) -> Result<()> {
    let LimitReport { matched, refused, delayed, keys, keys_refused, .. } = *limit;
    let verb = if limit.is_enforced() { "refused" } else { "would refuse" };
    if let Some(allowance) = &limit.allowance {
        writeln!(out, "\n== {name}{}: {allowance}", limit.mode_in_brackets())?;
        write!(out, "Matched {matched} and {verb} {refused} ({}), ", percent(refused, matched))?;
        writeln!(out, "from {keys_refused} of {keys} callers.")?;
    } else {
        writeln!(
            out,
            "\n== There is no config, so this recommends a limit for each of the {keys} addresses."
        )?;
    }

    if delayed > 0 {
        writeln!(out, "{delayed} stood in the queue.")?;
    }
    let (Percentiles { p50, p95, p99, max }, unit) = (&limit.peak, &limit.peak_unit);
    writeln!(out, "Each caller's peak ({unit}): p50 {p50}, p95 {p95}, p99 {p99}, max {max}.")?;
    limit.notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?;

    if !limit.hardest_hit.is_empty() {
        writeln!(out)?;
        let row = |Hit { who, requests, refused, first, last }: &Hit| {
            [who.clone(), refused.to_string(), requests.to_string(), when(*first), when(*last)]
        };
        let rows = limit.hardest_hit.iter().take(HITS_SHOWN).map(row);
        table::write(out, ["hit hardest", verb, "of", "first", "last"], rows)?;
    }

    for Recommendation { untouched_percent, keys_refused, toml, .. } in &limit.recommended {
        writeln!(out, "\n# Spares {untouched_percent}% of callers, and hits {keys_refused}")?;
        write!(out, "{toml}")?;
    }
    Ok(())
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}
