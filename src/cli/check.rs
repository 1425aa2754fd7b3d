//! `tidegate check`: is the config valid, and does it say what was meant?

use std::collections::BTreeMap;
use std::io::{self, Write};

use clap::Args;
use serde::Serialize;

use super::ConfigFile;
use crate::algorithm::OnFailure;
use crate::config::Config;
use crate::policy::{Allowance, KeyPart, Limit, Matcher};
use crate::proxy::Route;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    file: ConfigFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    listen: Vec<String>,
    routes: BTreeMap<&'a str, RouteReport>,
    store: String,
    limits: BTreeMap<&'a str, LimitReport<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct RouteReport {
    requests: String,
    upstream: Vec<String>,
}

#[derive(Serialize)]
struct LimitReport<'a> {
    key: Vec<String>,
    #[serde(flatten)]
    own: Numbers,
    plans: BTreeMap<&'a str, Numbers>,
    tenants: BTreeMap<&'a str, Numbers>,
    description: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "allowance", rename_all = "snake_case")]
enum Numbers {
    Limited { count: u64, period_s: f64, burst: u64, first_period_max: u64 },
    Unlimited,
    Deny,
}

impl Check {
    pub fn execute(self) -> anyhow::Result<()> {
        let config = self.file.load()?;
        let report = Report::of(&config);
        let mut out = io::stdout().lock();
        if self.json {
            return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&report)?)?);
        }
        writeln!(out, "{} is valid.", self.file.path().display())?;
        writeln!(out, "Listens on {}.", report.listen.join(" and "))?;
        for RouteReport { requests, upstream } in report.routes.values() {
            writeln!(out, "Forwards {requests} to {}.", upstream.join(" and "))?;
        }
        writeln!(out, "Counts in {}.", report.store)?;
        for (name, limit) in &report.limits {
            writeln!(out, "\n{name}\n  {}", limit.description.join("\n  "))?;
        }
        for warning in report.warnings {
            writeln!(out, "\nwarning: {warning}")?;
        }
        Ok(())
    }
}

impl<'a> Report<'a> {
    fn of(Config { server, rules, warnings }: &'a Config) -> Self {
        let tiers = |tiers: &'a BTreeMap<String, Allowance>| {
            tiers.iter().map(|(name, allowance)| (&**name, Numbers::of(*allowance))).collect()
        };
        let limit = |limit: &'a Limit| LimitReport {
            key: limit.key.parts().iter().map(KeyPart::to_string).collect(),
            own: Numbers::of(limit.allowances.own),
            plans: tiers(&limit.allowances.plans),
            tenants: tiers(&limit.allowances.tenants),
            description: describe(limit, server.redis.is_some()),
        };
        let route = |route: &Route| {
            let matcher = Matcher {
                hosts: route.hosts.clone(),
                paths: route.paths.clone(),
                ..Matcher::default()
            };
            let rest = matcher.is_unconditional() && rules.routes.0.len() > 1;
            RouteReport {
                requests: if rest { "all other requests".into() } else { matcher.to_string() },
                upstream: route.targets.iter().map(|target| target.origin.to_string()).collect(),
            }
        };
        let plain = server.listen.iter().map(|it| format!("http://{it}"));
        let redis = server.redis.as_ref().map(|redis| format!("Redis at {}", redis.server.addr()));
        Self {
            listen: plain
                .chain(server.tls_listen.iter().map(|it| format!("https://{it}")))
                .collect(),
            routes: rules.routes.iter().map(|each| (&*each.name, route(each))).collect(),
            store: redis.unwrap_or_else(|| "memory".into()),
            limits: rules.policy.limits.iter().map(|each| (each.name(), limit(each))).collect(),
            warnings,
        }
    }
}

impl Numbers {
    fn of(allowance: Allowance) -> Self {
        match allowance {
            Allowance::Limited(quota) => Self::Limited {
                count: quota.rate().count(),
                period_s: quota.rate().period().as_secs_f64(),
                burst: quota.capacity(),
                first_period_max: quota.first_period_max(),
            },
            Allowance::Unlimited => Self::Unlimited,
            Allowance::Deny => Self::Deny,
        }
    }
}

fn describe(limit: &Limit, shared: bool) -> Vec<String> {
    let allowances = &limit.allowances;
    let mut lines = vec![format!("{}: {}.", who(limit), amount(allowances.own))];
    for (kind, tiers) in [("Plan", &allowances.plans), ("Tenant", &allowances.tenants)] {
        lines.extend(tiers.iter().map(|(name, tier)| format!("{kind} {name}: {}.", amount(*tier))));
    }
    if limit.key.parts().iter().any(|part| part.is_verified_identity() || part.is_callers_choice())
    {
        lines.push("Callers without that are counted by address.".into());
    }
    lines.push(format!("Applies to {}.", limit.matches));
    if !limit.except.0.is_empty() {
        lines.push(format!("Except {}.", limit.except));
    }
    lines.push(format!("Refuses with {}.", limit.status.as_u16()));
    if shared {
        let then = match limit.on_failure {
            OnFailure::Local => "each instance carries on counting",
            OnFailure::Open => "it admits everything",
            OnFailure::Closed => "it answers 503",
        };
        lines.push(format!("While Redis is down, {then}."));
    }
    lines
}

fn who(limit: &Limit) -> String {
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

fn amount(allowance: Allowance) -> String {
    match allowance {
        Allowance::Limited(quota) => format!(
            "{} at once, refilled at {}; at most {} in the first {}",
            quota.capacity(),
            quota.rate(),
            quota.first_period_max(),
            quota.rate().period_in_words(),
        ),
        Allowance::Unlimited => "no limit".into(),
        Allowance::Deny => "refused with 403".into(),
    }
}
