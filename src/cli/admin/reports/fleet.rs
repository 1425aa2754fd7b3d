//! `status`, `top` and `audit`.

use std::collections::BTreeSet;
use std::io::{Result, Write};

use super::seconds_since;
use crate::admin::api::{
    Action, Audit, AuditEntry, Instance, LimitSummary, MissingInstance, Ranked, Rankings, Status,
    Top, UpstreamAddress,
};
use crate::cli::table::{self, printable, span};

const RANKS_SHOWN: usize = 10;

pub fn status(status: &Status, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "Counting in {}.\n", status.store)?;

    let row = |instance| instance_row(instance, commonest_config(&status.instances, instance));
    let rows = status.instances.iter().map(row).chain(status.missing.iter().map(missing_row));
    table::write(out, ["instance", "serves", "version", "config", "up", "redis", "state"], rows)?;
    writeln!(out)?;

    let addresses = status.instances.iter().flat_map(|instance| {
        instance.upstreams.iter().map(|UpstreamAddress { upstream, address, problem }| {
            [
                upstream.clone(),
                address.clone(),
                instance.name.clone(),
                problem.as_deref().unwrap_or("ok").into(),
            ]
        })
    });
    let addresses = BTreeSet::from_iter(addresses);
    if !addresses.is_empty() {
        table::write(out, ["upstream", "address", "seen from", "state"], addresses)?;
        writeln!(out)?;
    }

    let rows = status.limits.iter().map(limit_row);
    table::write(out, ["limit", "mode", "admitted/s", "refused/s", "would refuse/s"], rows)
}

/// Among the instances with the same front ends as `like`.
fn commonest_config<'i>(instances: &'i [Instance], like: &Instance) -> Option<&'i str> {
    let peers = || instances.iter().filter(|instance| instance.front_ends == like.front_ends);
    let digests = || peers().map(|instance| instance.config_digest.as_str());
    digests().max_by_key(|&digest| digests().filter(|&other| other == digest).count())
}

fn instance_row(instance: &Instance, usual_config: Option<&str>) -> [String; 7] {
    let odd = if usual_config == Some(&instance.config_digest) { "" } else { " (differs)" };
    let state = match instance {
        Instance { silent: true, .. } => "silent",
        Instance { fallback: true, .. } => "fallback",
        Instance { problems, .. } if !problems.is_empty() => "needs attention",
        Instance { draining: true, .. } => "draining",
        _ => "ok",
    };
    [
        instance.name.clone(),
        instance.front_ends.join(","),
        instance.version.clone(),
        format!("{}{odd}", instance.config_digest),
        span(seconds_since(instance.started)),
        instance.redis_latency_ms.map_or("-".into(), |latency| format!("{latency:.2} ms")),
        state.into(),
    ]
}

fn missing_row(instance: &MissingInstance) -> [String; 7] {
    [&instance.name, "-", "-", "-", "-", "-", "missing"].map(Into::into)
}

fn limit_row(LimitSummary { name, mode, rates, .. }: &LimitSummary) -> [String; 5] {
    let cell = |rate: f64| format!("{rate:.1}");
    [
        name.clone(),
        mode.clone(),
        cell(rates.admitted),
        cell(rates.refused),
        cell(rates.would_refuse),
    ]
}

/// What needs attention.
pub fn concerns(status: &Status) -> Vec<String> {
    let mut concerns = Vec::new();
    if let Some(cause) = &status.incomplete {
        concerns.push(format!("other instances may be missing: {cause}"));
    }
    if status.instances.iter().any(|instance| instance.fallback) {
        concerns.push("decisions are being made without Redis".into());
    }
    for Instance { name, .. } in status.instances.iter().filter(|instance| instance.silent) {
        concerns.push(printable(&format!("{name} has stopped reporting")));
    }
    for MissingInstance { name, last_seen, .. } in &status.missing {
        let ago = span(seconds_since(*last_seen));
        concerns.push(printable(&format!(
            "{name} stopped reporting {ago} ago; if it is gone for good, dismiss it on the dashboard"
        )));
    }
    if status.configs_differ {
        concerns.push("the instances' configs differ".into());
    }
    for Instance { name, problems, .. } in &status.instances {
        concerns.extend(problems.iter().map(|problem| printable(&format!("{name}: {problem}"))));
    }
    concerns
}

pub fn top(top: &Top, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "Over the last {} minutes.", top.minutes)?;
    if let Some(cause) = &top.incomplete {
        writeln!(out, "Other instances may be missing: {cause}.")?;
    }
    for (name, rankings) in &top.limits {
        if rankings.heaviest.is_empty() {
            writeln!(out, "\n{name}: no requests")?;
            continue;
        }
        writeln!(out, "\n{name}")?;
        table::write(
            out,
            ["heaviest", "requests", "most refused", "refusals"],
            side_by_side(rankings),
        )?;
    }
    Ok(())
}

fn side_by_side(rankings: &Rankings) -> impl Iterator<Item = [String; 4]> {
    let Rankings { heaviest, most_refused } = rankings;
    let cells = |row: Option<&Ranked>| {
        row.map(|row| [row.who.0.to_string(), row.requests.to_string()]).unwrap_or_default()
    };
    let length = heaviest.len().max(most_refused.len()).min(RANKS_SHOWN);
    (0..length).map(move |nth| {
        let [heavy, requests] = cells(heaviest.get(nth));
        let [refused, refusals] = cells(most_refused.get(nth));
        [heavy, requests, refused, refusals]
    })
}

pub fn audit(Audit { entries, incomplete }: &Audit, out: &mut dyn Write) -> Result<()> {
    if entries.is_empty() {
        writeln!(out, "Nothing has been changed.")?;
    } else {
        table::write(
            out,
            ["time", "actor", "action", "who", "detail", "reason"],
            entries.iter().map(audit_row),
        )?;
    }
    incomplete
        .iter()
        .try_for_each(|cause| writeln!(out, "Other instances' changes may be missing: {cause}."))
}

fn audit_row(AuditEntry { time, actor, action, who, detail, reason }: &AuditEntry) -> [String; 6] {
    let action = match action {
        Action::Reset => "reset",
        Action::Override => "override",
        Action::RemoveOverride => "remove_override",
        Action::Block => "block",
        Action::Unblock => "unblock",
        Action::Dismiss => "dismiss",
    };
    [
        jiff::Timestamp::from_second(*time as i64).unwrap_or_default().to_string(),
        actor.clone(),
        action.into(),
        who.as_ref().map_or("-".into(), |who| who.0.to_string()),
        detail.clone(),
        reason.clone().unwrap_or_default(),
    ]
}
