//! `inspect` and `reset`.

use std::io::{Result, Write};

use super::{overrides, seconds_since};
use crate::admin::api::{Cleared, Inspection, Refusal, Skipped, Standing};
use crate::cli::table::{self, printable, span};
use crate::llm::Unit;
use crate::policy::Subject;

pub fn inspection(inspection: &Inspection, out: &mut dyn Write) -> Result<()> {
    let Inspection { limits, skipped, decrees, refusals, .. } = inspection;
    let mut names = names(inspection);
    names.extend(blocked(inspection).map(Into::into));
    if !names.is_empty() {
        writeln!(out, "{}\n", names.join(", "))?;
    }

    let header = ["limit", "left", "state", "full in", "allowance", "from"];
    // No request is counted under an unknown key, so its buckets would always look full.
    if !inspection.unknown_key {
        table::write(out, header, limits.iter().map(standing))?;
        not_reached(skipped, out)?;
    }
    inspection.notes.iter().try_for_each(|note| writeln!(out, "{note}"))?;

    if !decrees.is_empty() {
        writeln!(out)?;
        overrides::list(decrees, out)?;
    }

    // Refusals are kept by caller.
    if inspection.who.is_none() {
        return Ok(());
    }
    writeln!(out)?;
    if refusals.is_empty() {
        return writeln!(out, "No refusals in the last 15 minutes.");
    }
    for (limit, total) in &inspection.refusal_totals {
        writeln!(out, "Refused {}× by {limit}.", total.count)?;
    }
    writeln!(out)?;
    table::write(out, ["refused by", "times", "last", "caller"], refusals.iter().map(refusal))
}

fn blocked(Inspection { who, decrees, .. }: &Inspection) -> Option<&'static str> {
    let mut blocks = decrees.iter().filter(|decree| decree.limit.is_none()).peekable();
    blocks.peek()?;
    let only_keys = blocks
        .all(|block| matches!(block.who.0, Subject::ApiKey(_)) && Some(&block.who) != who.as_ref());
    Some(if only_keys { "key blocked" } else { "blocked" })
}

/// The name that was asked about, and then what else is known.
fn names(Inspection { who, tenant, plan, address_rule, .. }: &Inspection) -> Vec<String> {
    let mut names = Vec::from_iter(who.iter().map(|who| who.0.to_string()));
    for (kind, name) in [("tenant", tenant), ("plan", plan), ("in the config as", address_rule)] {
        let Some(name) = name else { continue };
        let name = format!("{kind} {}", printable(name));
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn refusal(Refusal { limit, caller, count, last, .. }: &Refusal) -> [String; 4] {
    let names: Vec<_> = caller.iter().map(|name| name.0.to_string()).collect();
    let ago = format!("{} ago", span(seconds_since(*last)));
    [limit.clone(), count.to_string(), ago, names.join(", ")]
}

fn standing(standing: &Standing) -> [String; 6] {
    let Standing { limit, mode, allowance, unit, source, usage, used, .. } = standing;
    let name = if mode == "enforce" { limit.clone() } else { format!("{limit} ({mode})") };
    let unjudged = [
        used.map_or("-".into(), |used| format!("{} used", unit.amount(used))),
        "-".into(),
        "-".into(),
    ];
    let [left, state, full] = usage.as_ref().map_or(unjudged, |usage| {
        let refused = if mode == "enforce" { "refused" } else { "would be refused" };
        let state = match (usage.banned_for, usage.retry_after) {
            (Some(seconds), _) => format!("banned for {}", span(seconds)),
            (None, 0) => "ok".into(),
            (None, seconds) => format!("{refused} for {}", span(seconds)),
        };
        let here = if usage.this_instance_only { " here" } else { "" };
        let left = if *unit == Unit::Dollars {
            unit.amount(usage.remaining)
        } else {
            usage.remaining.to_string()
        };
        [format!("{left} of {}{here}", unit.amount(usage.capacity)), state, span(usage.full_after)]
    });
    [name, left, state, full, allowance.clone(), source.clone()]
}

fn not_reached(skipped: &[Skipped], out: &mut dyn Write) -> Result<()> {
    for Skipped { limit, needs } in skipped {
        match needs.strip_prefix("attr:") {
            Some(name) => writeln!(out, "For {limit}, add --attr {name}=…")?,
            None => writeln!(out, "For {limit}, add --part {needs}=…")?,
        }
    }
    Ok(())
}

pub fn cleared(cleared: &Cleared, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "Cleared {}.", cleared.limits.join(", "))?;
    for shared in &cleared.left_alone {
        writeln!(out, "{}", printable(&shared.to_string()))?;
    }
    not_reached(&cleared.skipped, out)
}
