//! Limits in plain words.

use humantime::format_duration;

use crate::algorithm::{Adaptive, Algorithm, OnFailure, Scope};
use crate::llm::Unit;
use crate::policy::{Allowance, KeyPart, Limit, Mode, Policy, Refunds, StatusPattern};

/// `shared` says whether there is a Redis.
pub fn describe(limit: &Limit, policy: &Policy, shared: bool) -> Vec<String> {
    let mut lines = numbers(limit);
    lines.extend(requests(limit, policy));
    lines.extend(costs(limit));
    if let Some(reserve) = &limit.reserve {
        lines.push(format!("The last {} is kept for {}.", percent(reserve.share), reserve.matches));
    }
    lines.extend(limit.adaptive.map(tightening));
    if limit.is_recorded() {
        lines
            .push(format!("Records each verified caller's days ({}).", limit.calendar.zone_name()));
    }
    if let Some(tracking) = limit.tracking.as_ref().filter(|own| !own.notify_at.is_empty()) {
        let shares: Vec<_> = tracking.notify_at.iter().copied().map(percent).collect();
        lines.push(format!("Sends an event at {}.", shares.join(" and ")));
    }

    // Where nothing is counted, `status` and Redis play no part.
    if limit.allowances.quotas().next().is_some() {
        lines.push(refusal(limit));
        if shared {
            lines.push(in_a_fleet(limit).into());
        }
    } else if !limit.is_enforced() {
        lines.push("It is not enforced.".into());
    }
    lines
}

fn numbers(limit: &Limit) -> Vec<String> {
    let allowances = &limit.allowances;
    let mut lines = vec![format!("{}: {}.", who(limit), amount(allowances.own, limit.unit))];
    for (kind, tiers) in [("Plan", &allowances.plans), ("Tenant", &allowances.tenants)] {
        lines.extend(
            tiers
                .iter()
                .map(|(name, tier)| format!("{kind} {name}: {}.", amount(*tier, limit.unit))),
        );
    }

    let is_monthly = allowances.quotas().any(|quota| quota.rate().is_monthly());
    if is_monthly && limit.key.parts().contains(&KeyPart::Tenant) {
        lines.push("A tenant's month begins on its billing day.".into());
    }
    let may_be_missing = |part: &KeyPart| *part != KeyPart::Ip && part.can_be_address();
    if limit.key.parts().iter().any(may_be_missing) {
        let line = "Anonymous callers, and those who send no such value, are counted by address.";
        lines.push(line.into());
    }
    lines
}

fn requests(limit: &Limit, policy: &Policy) -> Vec<String> {
    if policy.is_for_preflights(limit) {
        return vec!["Applies to true preflights from the origins in [cors].".into()];
    }
    let mut lines = vec![format!("Applies to {}.", limit.matches)];
    if !limit.except.0.is_empty() {
        lines.push(format!("Except {}.", limit.except));
    }
    for &other in &limit.replaced_by {
        let other = policy.limits[other].name();
        lines.push(format!("Stands aside where {other} applies and is enforced."));
    }
    lines
}

fn tightening(adaptive: Adaptive) -> String {
    let mut signs = Vec::new();
    if let Some(latency) = adaptive.latency {
        signs.push(format!("p95 is above {}", format_duration(latency)));
    }
    if let Some(ratio) = adaptive.error_ratio {
        signs.push(format!("share of 5xx is above {}", percent(ratio)));
    }
    let (floor, signs) = (percent(adaptive.floor), signs.join(" or its "));
    format!("Tightens toward {floor} while the upstream's {signs}.")
}

fn refusal(limit: &Limit) -> String {
    let keeps = if limit.is_enforced() { "keeps the caller" } else { "keep" };
    let ban = limit.ban.map(|span| format!(", and then {keeps} out for {}", format_duration(span)));
    let how = format!("with {}{}", limit.status.as_u16(), ban.unwrap_or_default());
    match limit.mode {
        Mode::Enforce => format!("Refuses {how}."),
        Mode::Shadow => format!("Shadow: only counts and logs whom it would refuse {how}."),
        Mode::Soft => format!("Soft: only warns those whom it would refuse {how}."),
    }
}

fn in_a_fleet(limit: &Limit) -> &'static str {
    match (limit.scope, limit.on_failure) {
        (Scope::Local, _) => "Each instance has the whole allowance.",
        (Scope::Partitioned, _) => "Each instance has its share of the allowance.",
        (_, OnFailure::Local) => "While Redis is down, each instance carries on with its share.",
        (_, OnFailure::Closed) if limit.is_enforced() => "While Redis is down, it answers 503.",
        _ => "While Redis is down, it admits everything.",
    }
}

fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 1e6).round() / 1e4)
}

fn costs(Limit { costs, unit, .. }: &Limit) -> Vec<String> {
    let mut lines = Vec::new();
    if unit.is_metered() {
        lines.push("A request reserves its estimate, and then pays for the usage that the response states.".into());
    }
    for (requests, cost) in &costs.special {
        lines.push(format!("The cost is {cost} for {requests}."));
    }
    if !costs.special.is_empty() {
        lines.push(format!("Any other request costs {}.", costs.default));
    } else if costs.default != 1 {
        lines.push(format!("A request costs {}.", costs.default));
    }
    if let Some(name) = &costs.header {
        lines.push(format!("The upstream's {name} then settles the true cost."));
    }

    let list = |statuses: &[StatusPattern]| {
        statuses.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
    };
    match &costs.refunds {
        Refunds::Never => {}
        Refunds::For(statuses) => {
            lines.push(format!("An answer of {} gives the charge back.", list(statuses)))
        }
        Refunds::Unless(statuses) => {
            lines.push(format!("Only an answer of {} keeps the charge.", list(statuses)))
        }
    }
    lines
}

pub fn who(limit: &Limit) -> String {
    let part = |part: &KeyPart| match part {
        KeyPart::Ip => format!("address (IPv6: each /{})", limit.key.ipv6_prefix),
        KeyPart::ApiKey => "API key".into(),
        KeyPart::Capture(name) => format!("{{{name}}} in the path"),
        KeyPart::Header(name) => format!("value of header {name}"),
        KeyPart::Query(name) => format!("value of ?{name}"),
        KeyPart::Cookie(name) => format!("value of cookie {name}"),
        KeyPart::Attribute(name) => format!("value of attribute {name}"),
        KeyPart::Body(name) => format!("value of {name} in the body"),
        other => other.to_string(),
    };
    match limit.key.parts() {
        [KeyPart::Global] => "All callers together".into(),
        parts => format!("Each {}", parts.iter().map(part).collect::<Vec<_>>().join(" and ")),
    }
}

pub fn amount(allowance: Allowance, unit: Unit) -> String {
    let words = allowance.in_words(unit);
    let Some(quota) = allowance.quota() else { return words };
    let period = quota.rate().period_in_words();
    match (quota.algorithm(), quota.first_period_max().map(|most| unit.amount(most))) {
        (Algorithm::SlidingLog, _) | (_, None) => words,
        (algorithm, Some(most)) if algorithm.is_bucket() => {
            format!("{words}; at most {most} in the first {period}")
        }
        (_, Some(most)) => {
            format!("{words}; at most {most} in the first {period}, across a boundary")
        }
    }
}
