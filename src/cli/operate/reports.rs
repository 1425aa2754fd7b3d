//! The API's replies, for people.

use std::io::{Result, Write};

use crate::admin::api::{
    Cleared, Decree, Inspection, Instance, Numbers, Ranked, Skipped, Standing, Status, Top,
};
use crate::algorithm::Timestamp;
use crate::cli::table::{self, printable, span};
use crate::clock;

fn now() -> u64 {
    clock::now().since(Timestamp::EPOCH).as_secs()
}

pub fn seconds_until(time: u64) -> u64 {
    time.saturating_sub(now() + 1)
}

pub fn status(status: &Status, out: &mut dyn Write) -> Result<()> {
    let count =
        |digest: &str| status.instances.iter().filter(|it| it.config_digest == digest).count();
    let usual =
        status.instances.iter().map(|it| &it.config_digest).max_by_key(|digest| count(digest));
    let row = |instance: &Instance| {
        let odd = if Some(&instance.config_digest) == usual { "" } else { " (differs)" };
        let states = [
            (instance.silent, "silent"),
            (instance.fallback, "fallback"),
            (instance.draining, "draining"),
        ];
        [
            instance.name.clone(),
            instance.version.clone(),
            format!("{}{odd}", instance.config_digest),
            span(now().saturating_sub(instance.started)),
            instance.redis_latency_ms.map_or("-".into(), |latency| format!("{latency:.2} ms")),
            states.iter().find(|(holds, _)| *holds).map_or("ok", |(_, state)| state).into(),
        ]
    };
    writeln!(out, "Counting in {}.\n", status.store)?;
    table::write(
        out,
        ["instance", "version", "config", "up", "redis", "state"],
        status.instances.iter().map(row),
    )?;
    writeln!(out)?;
    let rows = status.limits.iter().map(|limit| {
        let rate = |rate: f64| format!("{rate:.1}");
        [
            limit.name.clone(),
            limit.mode.clone(),
            rate(limit.rates.admitted),
            rate(limit.rates.refused),
            rate(limit.rates.would_refuse),
        ]
    });
    table::write(out, ["limit", "mode", "admitted/s", "refused/s", "would refuse/s"], rows)
}

/// What needs attention, if anything does.
pub fn concern(status: &Status) -> Option<String> {
    let concerns = [
        status.incomplete.as_ref().map(|cause| format!("other instances may be missing: {cause}")),
        status
            .instances
            .iter()
            .any(|it| it.fallback)
            .then(|| "decisions are being made without Redis".into()),
        status
            .instances
            .iter()
            .any(|it| it.silent)
            .then(|| "an instance has stopped reporting".into()),
        status.configs_differ.then(|| "the instances' configs differ".into()),
    ];
    Some(concerns.into_iter().flatten().collect::<Vec<_>>().join("; "))
        .filter(|all| !all.is_empty())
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
        let cells = |row: Option<&Ranked>| {
            row.map(|row| (row.who.0.to_string(), row.requests.to_string())).unwrap_or_default()
        };
        let rows =
            (0..rankings.heaviest.len().max(rankings.most_refused.len()).min(10)).map(|nth| {
                let (heavy, refused) =
                    (cells(rankings.heaviest.get(nth)), cells(rankings.most_refused.get(nth)));
                [heavy.0, heavy.1, refused.0, refused.1]
            });
        writeln!(out, "\n{name}")?;
        table::write(out, ["heaviest", "requests", "most refused", "refusals"], rows)?;
    }
    Ok(())
}

pub fn inspection(inspection: &Inspection, out: &mut dyn Write) -> Result<()> {
    let Inspection { who, tenant, plan, address_rule, limits, skipped, refusals, .. } = inspection;
    let known = [("tenant", tenant), ("plan", plan), ("in the config as", address_rule)];
    let known = known
        .iter()
        .filter_map(|(kind, name)| Some(format!("{kind} {}", printable(name.as_ref()?))));
    let known: Vec<_> = known.filter(|name| *name != who.0.to_string()).collect();
    writeln!(out, "{}\n", [vec![who.0.to_string()], known].concat().join(", "))?;
    table::write(
        out,
        ["limit", "left", "state", "full in", "allowance", "from"],
        limits.iter().map(standing),
    )?;
    not_reached(skipped, out)?;
    if !inspection.decrees.is_empty() {
        writeln!(out)?;
        decrees(&inspection.decrees, out)?;
    }
    if refusals.is_empty() {
        return writeln!(out, "\nNo refusals in the last 15 minutes.");
    }
    writeln!(out)?;
    let rows = refusals.iter().map(|refusal| {
        let names: Vec<_> = refusal.caller.iter().map(|name| name.0.to_string()).collect();
        [
            refusal.limit.clone(),
            refusal.count.to_string(),
            format!("{} ago", span(now().saturating_sub(refusal.last))),
            names.join(", "),
        ]
    });
    table::write(out, ["refused by", "times", "last", "caller"], rows)
}

fn standing(Standing { limit, mode, allowance, source, usage }: &Standing) -> [String; 6] {
    let name = if mode == "enforce" { limit.clone() } else { format!("{limit} ({mode})") };
    let [left, state, full] = usage.as_ref().map_or(["-"; 3].map(String::from), |usage| {
        let state = match (usage.banned_for, usage.retry_after) {
            (Some(seconds), _) => format!("banned for {}", span(seconds)),
            (None, 0) => "ok".into(),
            (None, seconds) => format!("refused for {}", span(seconds)),
        };
        let here = if usage.this_instance_only { " here" } else { "" };
        [format!("{} of {}{here}", usage.remaining, usage.capacity), state, span(usage.full_after)]
    });
    [name, left, state, full, allowance.clone(), source.clone()]
}

fn not_reached(skipped: &[Skipped], out: &mut dyn Write) -> Result<()> {
    skipped
        .iter()
        .try_for_each(|Skipped { limit, needs }| writeln!(out, "For {limit}, add --part {needs}=…"))
}

pub fn cleared(cleared: &Cleared, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "Cleared {}.", cleared.limits.join(", "))?;
    not_reached(&cleared.skipped, out)
}

pub fn decrees(decrees: &[Decree], out: &mut dyn Write) -> Result<()> {
    if decrees.is_empty() {
        return writeln!(out, "There are no overrides or blocks.");
    }
    let rows = decrees.iter().map(|it| {
        let limit = it.limit.clone().unwrap_or_else(|| "-".into());
        [
            it.who.0.to_string(),
            limit,
            numbers(it.numbers.as_ref()),
            span(seconds_until(it.expires)),
            it.reason.clone(),
        ]
    });
    table::write(out, ["who", "limit", "gets", "ends in", "reason"], rows)
}

pub fn decree(decree: &Decree) -> String {
    match &decree.limit {
        Some(limit) => {
            format!("{} gets {} on {limit}", decree.who.0, numbers(decree.numbers.as_ref()))
        }
        None => format!("{} is blocked", decree.who.0),
    }
}

fn numbers(numbers: Option<&Numbers>) -> String {
    let Some(Numbers { rate, burst, concurrency }) = numbers else { return "blocked".into() };
    let parts = [
        rate.clone(),
        burst.map(|it| format!("burst {it}")),
        concurrency.map(|it| format!("{it} in flight")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
