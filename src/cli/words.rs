//! Limits in plain words.

use humantime::format_duration;

use crate::algorithm::{Algorithm, OnFailure, Scope};
use crate::policy::{Allowance, KeyPart, Limit, Mode, Policy, Refunds, StatusPattern};

/// `shared` says whether there is a Redis.
pub fn describe(limit: &Limit, policy: &Policy, shared: bool) -> Vec<String> {
    let allowances = &limit.allowances;
    let mut lines = vec![format!("{}: {}.", who(limit), amount(allowances.own))];
    for (kind, tiers) in [("Plan", &allowances.plans), ("Tenant", &allowances.tenants)] {
        lines.extend(tiers.iter().map(|(name, tier)| format!("{kind} {name}: {}.", amount(*tier))));
    }
    if limit.key.parts().iter().any(|part| part.is_verified_identity() || part.is_callers_choice())
    {
        lines.push(
            "Anonymous callers, and those who send no such value, are counted by address.".into(),
        );
    }
    lines.push(format!("Applies to {}.", limit.matches));
    if !limit.except.0.is_empty() {
        lines.push(format!("Except {}.", limit.except));
    }
    let others = limit.replaced_by.iter().map(|&other| policy.limits[other].name());
    lines
        .extend(others.map(|other| format!("Stands aside where {other} applies and is enforced.")));
    lines.extend(costs(limit));
    if let Some(reserve) = &limit.reserve {
        lines.push(format!("The last {} is kept for {}.", percent(reserve.share), reserve.matches));
    }
    if let Some(adaptive) = limit.adaptive {
        let slow = adaptive.latency.map(|it| format!("p95 is above {}", format_duration(it)));
        let failing =
            adaptive.error_ratio.map(|it| format!("share of 5xx is above {}", percent(it)));
        let signs: Vec<_> = slow.into_iter().chain(failing).collect();
        lines.push(format!(
            "Tightens toward {} while the upstream's {}.",
            percent(adaptive.floor),
            signs.join(" or its ")
        ));
    }
    if allowances.quotas().next().is_none() {
        // Nothing is counted, so `status` and Redis play no part.
        lines.extend((!limit.is_enforced()).then(|| "It is not enforced.".into()));
        return lines;
    }
    let keeps = if limit.is_enforced() { "keeps the caller" } else { "keep" };
    let ban = limit.ban.map(|span| format!(", and then {keeps} out for {}", format_duration(span)));
    let refusal = format!("with {}{}", limit.status.as_u16(), ban.unwrap_or_default());
    lines.push(match limit.mode {
        Mode::Enforce => format!("Refuses {refusal}."),
        Mode::Shadow => format!("Shadow: only counts and logs whom it would refuse {refusal}."),
        Mode::Soft => format!("Soft: only warns those whom it would refuse {refusal}."),
    });
    let fleet = match (limit.scope, limit.on_failure) {
        (Scope::Local, _) => "Each instance has the whole allowance.",
        (Scope::Partitioned, _) => "Each instance has its share of the allowance.",
        (_, OnFailure::Local) => "While Redis is down, each instance carries on with its share.",
        (_, OnFailure::Closed) if limit.is_enforced() => "While Redis is down, it answers 503.",
        _ => "While Redis is down, it admits everything.",
    };
    lines.extend(shared.then(|| fleet.into()));
    lines
}

fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 1e6).round() / 1e4)
}

fn costs(Limit { costs, .. }: &Limit) -> Vec<String> {
    let mut lines: Vec<_> = costs
        .special
        .iter()
        .map(|(requests, cost)| format!("The cost is {cost} for {requests}."))
        .collect();
    if costs.default != 1 || !lines.is_empty() {
        lines.push(format!(
            "{} request costs {}.",
            if lines.is_empty() { "A" } else { "Any other" },
            costs.default
        ));
    }
    lines.extend(
        costs
            .header
            .iter()
            .map(|name| format!("The upstream's {name} then settles the true cost.")),
    );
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
        other => other.to_string(),
    };
    match limit.key.parts() {
        [KeyPart::Global] => "All callers together".into(),
        parts => format!("Each {}", parts.iter().map(part).collect::<Vec<_>>().join(" and ")),
    }
}

pub fn amount(allowance: Allowance) -> String {
    let Some(quota) = allowance.quota() else { return allowance.to_string() };
    let period = quota.rate().period_in_words();
    match (quota.algorithm(), quota.first_period_max()) {
        (Algorithm::SlidingLog, _) | (_, None) => allowance.to_string(),
        (algorithm, Some(most)) if algorithm.is_bucket() => {
            format!("{allowance}; at most {most} in the first {period}")
        }
        (_, Some(most)) => {
            format!("{allowance}; at most {most} in the first {period}, across a boundary")
        }
    }
}
