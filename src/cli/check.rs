//! `tidegate check`: is the config valid, and does it say what was meant?

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;

use clap::Args;
use serde::Serialize;

use super::describe;
use super::flags::{ConfigToCheck, Output};
use crate::config::Config;
use crate::llm::{MICROS_PER_DOLLAR, Price, Unit};
use crate::policy::{Allowance, KeyPart, Limit};
use crate::proxy::Route;

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    config: ConfigToCheck,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report<'a> {
    listen: Vec<String>,
    routes: BTreeMap<&'a str, RouteReport>,
    decision_services: Vec<ServiceReport>,
    store: String,
    limits: BTreeMap<&'a str, LimitReport<'a>>,
    /// Dollars for a million tokens, in the order in which they are tried.
    prices: Vec<PriceReport<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct RouteReport {
    requests: String,
    upstream: Vec<String>,
}

#[derive(Serialize)]
struct ServiceReport {
    protocol: &'static str,
    listen: SocketAddr,
    /// Who may ask, in words.
    allow: String,
}

#[derive(Serialize)]
struct PriceReport<'a> {
    model: &'a str,
    input: f64,
    cached_input: f64,
    cache_write: f64,
    output: f64,
}

#[derive(Serialize)]
struct LimitReport<'a> {
    algorithm: &'static str,
    unit: Unit,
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
    Limited { count: u64, period_s: f64, burst: u64, queue: u64, first_period_max: u64 },
    Concurrent { slots: u64 },
    Unlimited,
    Deny,
}

impl Check {
    pub fn execute(self) -> anyhow::Result<()> {
        let mut config = self.config.load()?;
        if self.config.no_secrets {
            let warning =
                "--no-secrets does not check [tls], Redis's files, or variables that are not set";
            config.warnings.push(warning.into());
        }
        let report = Report::of(&config);
        self.output.print(&report, |out| report.write(&self.config.file.path(), out))
    }
}

impl<'a> Report<'a> {
    fn write(&self, path: &Path, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{} is valid.", path.display())?;
        if !self.listen.is_empty() {
            writeln!(out, "Listens on {}.", self.listen.join(" and "))?;
        }
        for RouteReport { requests, upstream } in self.routes.values() {
            writeln!(out, "Forwards {requests} to {}.", upstream.join(" and "))?;
        }
        for ServiceReport { protocol, listen, allow } in &self.decision_services {
            writeln!(out, "Answers {protocol} questions on {listen}, from {allow}.")?;
        }
        writeln!(out, "Counts in {}.", self.store)?;
        for (name, limit) in &self.limits {
            writeln!(out, "\n{name}\n  {}", limit.description.join("\n  "))?;
        }
        if !self.prices.is_empty() {
            writeln!(out, "\nFor a million tokens:")?;
        }
        for PriceReport { model, input, cached_input, cache_write, output } in &self.prices {
            let cache = format!("${cached_input} cached, ${cache_write} written to the cache");
            writeln!(out, "  {model}: ${input} input ({cache}), ${output} output")?;
        }
        for warning in self.warnings {
            writeln!(out, "\nwarning: {warning}")?;
        }
        Ok(())
    }

    fn of(Config { server, rules, warnings, .. }: &'a Config) -> Self {
        let tiers = |tiers: &'a BTreeMap<String, Allowance>| {
            tiers.iter().map(|(name, allowance)| (&**name, Numbers::of(*allowance))).collect()
        };
        let limit = |limit: &'a Limit| LimitReport {
            algorithm: limit.algorithm.name(),
            unit: limit.unit,
            key: limit.key.parts().iter().map(KeyPart::to_string).collect(),
            own: Numbers::of(limit.allowances.own),
            plans: tiers(&limit.allowances.plans),
            tenants: tiers(&limit.allowances.tenants),
            description: describe::describe(limit, &rules.limiter.policy, server.redis.is_some()),
        };
        let route = |route: &Route| {
            let matcher = route.matcher();
            let rest = matcher.is_unconditional() && rules.routes.len() > 1;
            RouteReport {
                requests: if rest { "all other requests".into() } else { matcher.to_string() },
                upstream: route.targets.iter().map(|target| target.origin.to_string()).collect(),
            }
        };
        let plain = server.listen.iter().map(|address| format!("http://{address}"));
        let secure = server.tls_listen.iter().map(|address| format!("https://{address}"));
        let services = server.decision_services.iter().map(|service| ServiceReport {
            protocol: service.protocol.name(),
            listen: service.listen,
            allow: service.allow.to_string(),
        });
        let redis = server.redis.as_ref().map(|redis| redis.servers.to_string());
        Self {
            listen: plain.chain(secure).collect(),
            routes: rules.routes.iter().map(|each| (&*each.name, route(each))).collect(),
            decision_services: services.collect(),
            store: redis.unwrap_or_else(|| "memory".into()),
            limits: rules
                .limiter
                .policy
                .all_limits()
                .map(|each| (each.name(), limit(each)))
                .collect(),
            prices: rules.limiter.policy.prices.all().iter().map(PriceReport::of).collect(),
            warnings,
        }
    }
}

impl<'a> PriceReport<'a> {
    fn of((model, price): &'a (String, Price)) -> Self {
        let [input, cached_input, cache_write, output] =
            [price.input, price.cached_input, price.cache_write, price.output]
                .map(|micros| micros as f64 / MICROS_PER_DOLLAR as f64);
        Self { model, input, cached_input, cache_write, output }
    }
}

impl Numbers {
    fn of(allowance: Allowance) -> Self {
        match allowance {
            Allowance::Limited(quota) => match quota.first_period_max() {
                Some(first_period_max) => Self::Limited {
                    count: quota.rate().count(),
                    period_s: quota.rate().period().as_secs_f64(),
                    burst: quota.burst(),
                    queue: quota.queue(),
                    first_period_max,
                },
                None => Self::Concurrent { slots: quota.capacity() },
            },
            Allowance::Unlimited => Self::Unlimited,
            Allowance::Deny => Self::Deny,
        }
    }
}
