//! `tidegate explain`: what would happen to one request, and why. It spends nothing.

use std::io::{self, Write};
use std::net::IpAddr;

use anyhow::Context;
use clap::Args;
use http::header::HOST;
use http::{HeaderName, HeaderValue, Method, Uri};
use serde::Serialize;

use super::{ConfigFile, Output, block_on, parsed, words};
use crate::engine::{self, Bearing, Denial, Plan, Tuning};
use crate::policy::{Caller, Limit, Mode, Policy, Request};
use crate::proxy::{self, Rules};

#[derive(Args)]
pub struct Explain {
    #[arg(value_parser = parsed::<Method>)]
    method: Method,
    /// A whole URL, or just a path
    url: Uri,
    /// A request header, such as 'X-Api-Key: …'
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The address that the connection comes from
    #[arg(long, value_name = "ADDR", default_value = "192.0.2.1")]
    ip: IpAddr,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report<'a> {
    caller: CallerReport<'a>,
    /// `None` means 404.
    route: Option<&'a str>,
    upstream: Vec<String>,
    denied: bool,
    limits: Vec<LimitReport<'a>>,
}

#[derive(Serialize)]
struct CallerReport<'a> {
    ip: IpAddr,
    api_key: bool,
    user: Option<&'a str>,
    tenant: Option<&'a str>,
    plan: Option<&'a str>,
    credential_rejected: Option<&'static str>,
}

#[derive(Serialize)]
struct LimitReport<'a> {
    name: &'a str,
    applies: bool,
    why: String,
    cost: Option<u64>,
}

impl Explain {
    pub fn execute(self) -> anyhow::Result<()> {
        let rules = self.file.load()?.rules;
        let (peer, mut head) = (self.ip.to_canonical(), self.head()?);
        proxy::prepare(&mut head, peer, &rules).map_err(anyhow::Error::msg)?;
        let client = rules.identifier.proxies.client(peer, &head.headers).ip;
        let (caller, rejection) =
            block_on(async { Ok(rules.identifier.identify(client, peer, &head.headers).await) })?;

        let request = proxy::view(&head, false);
        let report = Report::of(&rules, &request, &caller, rejection);
        self.output.print(&report, |out| report.write(out))
    }

    fn head(&self) -> anyhow::Result<http::request::Parts> {
        let (mut head, ()) =
            http::Request::builder().method(&self.method).uri(&self.url).body(())?.into_parts();
        for (header, nth) in self.headers.iter().zip(1..) {
            let field = header.split_once(':').and_then(|(name, value)| {
                name.trim()
                    .parse::<HeaderName>()
                    .ok()
                    .zip(HeaderValue::from_bytes(value.trim().as_bytes()).ok())
            });
            let (name, value) =
                field.with_context(|| format!("header {nth} is not of the form 'Name: value'"))?;
            head.headers.append(name, value);
        }
        // As with curl, a Host header beats the URL.
        let host = self.url.authority().map_or("localhost", http::uri::Authority::as_str);
        head.headers.entry(HOST).or_insert(host.parse()?);
        if self.url.scheme().is_some() {
            head.uri = format!(
                "{}{}",
                self.url.path(),
                self.url.query().map_or(String::new(), |it| format!("?{it}"))
            )
            .parse()?;
        }
        Ok(head)
    }
}

impl<'a> Report<'a> {
    fn of(
        rules: &'a Rules,
        request: &Request<'_>,
        caller: &'a Caller,
        rejection: Option<&'static str>,
    ) -> Self {
        let route = rules.routes.find(request).map(|route| &rules.routes[route]);
        let plan = engine::plan(&rules.policy, &Tuning::default(), request, caller);
        let limit = |limit: &'a Limit| {
            let (applies, why) = reason(&rules.policy, limit, &plan, request, caller);
            LimitReport {
                name: limit.name(),
                applies,
                why,
                cost: plan.check_of(limit).map(|check| check.cost),
            }
        };
        Self {
            caller: CallerReport {
                ip: caller.ip,
                api_key: caller.api_key.is_some(),
                user: caller.user.as_deref(),
                tenant: caller.tenant.as_deref(),
                plan: caller.plan.as_deref(),
                credential_rejected: rejection,
            },
            route: route.map(|route| &*route.name),
            upstream: route
                .iter()
                .flat_map(|route| &route.targets)
                .map(|it| it.origin.to_string())
                .collect(),
            denied: plan.denial.is_some(),
            limits: rules.policy.all_limits().map(limit).collect(),
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let CallerReport { ip, api_key, user, tenant, plan, credential_rejected } = &self.caller;
        let names = [("tenant", tenant), ("user", user), ("plan", plan)];
        let mut known: Vec<_> = names
            .iter()
            .filter_map(|(kind, name)| Some(format!("{kind} {:?}", (**name)?)))
            .collect();
        known.extend(api_key.then(|| "a verified API key".into()));
        writeln!(
            out,
            "Caller  {ip}, {}",
            if known.is_empty() { "anonymous".into() } else { known.join(", ") }
        )?;
        if let Some(reason) = credential_rejected {
            writeln!(out, "        a credential was rejected: {}", reason.replace('_', " "))?;
        }
        match self.route {
            Some(route) => writeln!(out, "Route   {route}, to {}", self.upstream.join(" and "))?,
            None => writeln!(out, "Route   none: the answer is 404, and nothing is charged")?,
        }
        if self.denied {
            writeln!(out, "The request is refused with 403.")?;
        }
        for LimitReport { name, applies, why, .. } in &self.limits {
            writeln!(
                out,
                "\n{name}: {}\n  {why}",
                if *applies { "applies" } else { "does not apply" }
            )?;
        }
        Ok(())
    }
}

fn reason(
    policy: &Policy,
    limit: &Limit,
    plan: &Plan<'_>,
    request: &Request<'_>,
    caller: &Caller,
) -> (bool, String) {
    let preflight = policy.is_preflight(request, caller);
    let why_not = match engine::bearing(policy, limit, request, caller) {
        _ if matches!(plan.denial, Some(Denial::Caller)) => "The address is in client.deny.".into(),
        _ if policy.exempt.contains(caller.ip) => "The address is in client.exempt.".into(),
        _ if preflight != (limit.index == policy.limits.len()) => {
            "True preflights from listed origins count against cors.preflight alone.".into()
        }
        Bearing::Unmatched => format!("It is only for {}.", limit.matches),
        Bearing::Excepted => format!("It excepts {}.", limit.except),
        Bearing::ReplacedBy(other) => format!("It is replaced by {}.", other.name()),
        Bearing::Applies => {
            let (allowance, tier) = limit.allowances.of(caller);
            let mut why =
                format!("{}: {} ({}).", words::who(limit), words::amount(allowance), tier.name());
            if let Some(check) = plan.check_of(limit) {
                why += &format!(" This request costs {}.", check.cost);
                if check.reserved > 0 {
                    why += &format!(" The last {} are reserved for others.", check.reserved);
                }
            }
            if limit.mode != Mode::Enforce {
                why += " It is not enforced.";
            }
            return (true, why);
        }
    };
    (false, why_not)
}
