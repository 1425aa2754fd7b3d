//! Overrides and blocks.

use std::io::{Result, Write};

use super::seconds_until;
use crate::admin::api::{Issued, Numbers, OverrideOrBlock};
use crate::cli::table::{self, printable, span};

pub fn in_force(Issued { decree, warnings }: &Issued, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "In force for {}: {}.", span(seconds_until(decree.expires)), sentence(decree))?;
    warn(warnings, out)
}

pub fn ended(all: &[Issued], out: &mut dyn Write) -> Result<()> {
    for Issued { decree, warnings } in all {
        writeln!(out, "Ended: {}.", sentence(decree))?;
        warn(warnings, out)?;
    }
    Ok(())
}

fn warn(warnings: &[String], out: &mut dyn Write) -> Result<()> {
    warnings.iter().try_for_each(|warning| writeln!(out, "warning: {}", printable(warning)))
}

pub fn list(decrees: &[OverrideOrBlock], out: &mut dyn Write) -> Result<()> {
    if decrees.is_empty() {
        return writeln!(out, "There are no overrides or blocks.");
    }
    let rows = decrees.iter().map(|decree| {
        let limit = decree.limit.clone().unwrap_or_else(|| "-".into());
        [
            decree.who.0.to_string(),
            limit,
            numbers(decree.numbers.as_ref()),
            span(seconds_until(decree.expires)),
            decree.reason.clone(),
        ]
    });
    table::write(out, ["who", "limit", "gets", "ends in", "reason"], rows)
}

fn sentence(decree: &OverrideOrBlock) -> String {
    match &decree.limit {
        Some(limit) => {
            format!("{} gets {} on {limit}", decree.who.0, numbers(decree.numbers.as_ref()))
        }
        None => format!("{} is blocked", decree.who.0),
    }
}

fn numbers(numbers: Option<&Numbers>) -> String {
    numbers.map_or("blocked".into(), Numbers::to_string)
}
