//! `[limits.NAME]`.

mod allowance;
mod context;
mod cost;
mod key;
mod protection;
mod replaces;

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::allowance::quota;
use self::allowance::{Numbers, Queue, Tier, Units};
pub use self::context::Context;
use self::cost::{Cost, CostFields, CostSection};
use self::protection::{AdaptiveSection, ReserveSection};
use super::matcher::{self, MatcherSection, parsed};
use super::source::Place;
use super::value::{List, Parse, Text, Within, word};
use super::{Error, RateSpec};
use crate::algorithm::{Algorithm, Counter, OnFailure, Scope};
use crate::policy::{KeyPart, Limit, Matcher, Matchers, Mode, StatusPattern};

const MAX_NAME: usize = 64;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [limits.per-ip]")]
pub struct LimitSection {
    /// Count per period. A limit has `rate` or `concurrency`.
    rate: Option<Text<RateSpec>>,
    /// How many pass at once. Default: the rate's count; 1 for a leaky bucket.
    burst: Option<Units>,
    /// Default: token-bucket.
    algorithm: Option<Text<Algorithm>>,
    /// For a leaky bucket: how many may wait beyond `burst`.
    queue: Option<Queue>,
    /// How many requests may be in flight.
    concurrency: Option<Units>,
    /// Who is counted. Default: ip.
    key: Option<List<Text<KeyPart>>>,
    /// Bits of an IPv6 address that make one client. Default: 64.
    ipv6_prefix: Option<Within<1, 128>>,
    /// The requests that it applies to. Default: all.
    r#match: Option<List<MatcherSection>>,
    /// Requests that it leaves alone.
    except: List<MatcherSection>,
    /// Limits that stand aside wherever this one applies.
    replaces: List<String>,
    /// Units that a request spends. Default: 1.
    cost: Option<Cost>,
    /// Other costs for some requests; the first that matches wins.
    costs: List<CostSection>,
    /// The response header or trailer in which the upstream states the true cost.
    cost_header: Option<Text<HeaderName>>,
    /// Keep the charge only for these statuses.
    count_status: Option<List<Text<StatusPattern>>>,
    /// Give the charge back for these statuses.
    refund_status: Option<List<Text<StatusPattern>>>,
    /// How long a refusal keeps the caller out.
    ban: Option<Text<Duration>>,
    /// Other numbers for callers on a plan.
    plans: BTreeMap<String, Tier>,
    /// Other numbers for a tenant.
    tenants: BTreeMap<String, Tier>,
    /// Default: enforce.
    mode: Option<Text<Mode>>,
    /// The status of a refusal. Default: 429.
    status: Option<Within<400, 599>>,
    /// Keeps the last part of the capacity for some requests.
    reserve: Option<ReserveSection>,
    /// Tightens the limit while the upstream struggles.
    adaptive: Option<AdaptiveSection>,
    /// Who shares the allowance. Default: shared.
    scope: Option<Text<Scope>>,
    /// What happens while Redis is down. Default: redis.on_failure.
    on_failure: Option<Text<OnFailure>>,
}

pub fn build(
    at: &Place<'_>,
    sections: BTreeMap<String, LimitSection>,
    context: &mut Context<'_>,
) -> Result<Vec<Limit>, Error> {
    let (mut limits, mut replaces) = (Vec::new(), Vec::new());
    for (name, mut section) in sections {
        replaces.push(std::mem::take(&mut section.replaces).0);
        limits.push(section.build(&at.key(&name), limits.len(), &name, context)?);
    }
    replaces::link(at, &mut limits, &replaces)?;
    key::require_backstop(at, &limits, context)?;
    if limits.is_empty() {
        context.warnings.push("there are no limits, so every request is forwarded".into());
    }
    Ok(limits)
}

/// Two fields that cannot go together. The error points at the first.
fn clash(at: &Place<'_>, field: &str, other: &str, why: &str) -> Error {
    at.key(field).error(format!("`{field}` means nothing with `{other}`")).help(why)
}

impl LimitSection {
    pub fn per_address(rate: RateSpec, burst: Option<u64>) -> Self {
        Self { rate: Some(Text(rate)), burst: burst.map(Within), ..Self::default() }
    }

    pub fn with_algorithm(self, algorithm: Option<Algorithm>, queue: Option<u32>) -> Self {
        Self { algorithm: algorithm.map(Text), queue: queue.map(|it| Within(it.into())), ..self }
    }

    pub fn build(
        self,
        at: &Place<'_>,
        index: usize,
        name: &str,
        context: &mut Context<'_>,
    ) -> Result<Limit, Error> {
        // The name goes into headers, metric labels and Redis keys as it is.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=MAX_NAME).contains(&name.len()) || !name.bytes().all(plain) {
            return Err(at
                .error("this cannot be a limit's name")
                .help(format!("use up to {MAX_NAME} letters, digits, `-`, `_` and `.`")));
        }
        self.check_combinations(at)?;
        if context.on_failure.is_none() && (self.on_failure.is_some() || self.scope.is_some()) {
            let field = if self.scope.is_some() { "scope" } else { "on_failure" };
            context
                .warnings
                .push(format!("`{field}` of limit `{name}` has no effect without [redis]"));
        }

        let matches = match self.r#match {
            Some(sections) => matcher::build_some(at, sections, context)?,
            None => Matchers::everything(),
        };
        let except = matcher::build(&at.key("except"), self.except, context)?;
        if let Some(index) = except.0.iter().position(Matcher::is_unconditional) {
            return Err(at.key("except").item(index).error("this excepts every request"));
        }
        let key =
            key::build(at, parsed(at, "key", self.key)?, self.ipv6_prefix, &matches, context)?;

        let algorithm = match self.concurrency {
            Some(_) => Algorithm::Concurrency,
            None => self.algorithm.map(|Text(algorithm)| algorithm).unwrap_or_default(),
        };
        let own = Numbers {
            rate: self.rate,
            burst: self.burst,
            queue: self.queue,
            concurrency: self.concurrency,
        };
        let allowances =
            allowance::build(at, algorithm, own, [self.plans, self.tenants], &key, context)?;
        let costs = CostFields {
            cost: self.cost,
            costs: self.costs,
            header: self.cost_header,
            count_status: self.count_status,
            refund_status: self.refund_status,
        };
        let costs = costs.build(at, &allowances, context)?;
        let reserve =
            self.reserve.map(|it| it.build(&at.key("reserve"), &allowances, &costs, context));
        let status = self.status.and_then(|Within(code)| StatusCode::from_u16(code as u16).ok());
        Ok(Limit {
            index,
            counter: Counter::new(name, algorithm),
            algorithm,
            key,
            matches,
            except,
            replaced_by: Vec::new(),
            allowances,
            costs,
            ban: self.ban.map(|Text(span)| span),
            reserve: reserve.transpose()?,
            adaptive: self.adaptive.map(|it| it.build(&at.key("adaptive"))).transpose()?,
            mode: self.mode.map(|Text(mode)| mode).unwrap_or_default(),
            status: status.unwrap_or(StatusCode::TOO_MANY_REQUESTS),
            scope: self.scope.map(|Text(scope)| scope).unwrap_or_default(),
            on_failure: self
                .on_failure
                .map(|Text(mode)| mode)
                .or(context.on_failure)
                .unwrap_or_default(),
        })
    }

    /// The numbers are checked against the algorithm elsewhere, since each tier has its own.
    fn check_combinations(&self, at: &Place<'_>) -> Result<(), Error> {
        let slots = (self.concurrency.is_some(), "concurrency");
        let word = matches!(self.rate, Some(Text(RateSpec::Unlimited | RateSpec::Deny)));
        let uncounted = (word && self.plans.is_empty() && self.tenants.is_empty(), "rate");
        let unshared = (self.scope.is_some_and(|Text(scope)| scope != Scope::Shared), "scope");
        let ban = (self.ban.is_some(), "ban");
        let reserve = (self.reserve.is_some(), "reserve");
        let cost = (self.cost.is_some(), "cost");
        let costs = (!self.costs.0.is_empty(), "costs");
        let cost_header = (self.cost_header.is_some(), "cost_header");
        let count_status = (self.count_status.is_some(), "count_status");
        let refund_status = (self.refund_status.is_some(), "refund_status");
        let algorithm = (self.algorithm.is_some(), "algorithm");
        let adaptive = (self.adaptive.is_some(), "adaptive");
        let rules = [
            (&[algorithm][..], slots, "algorithms measure rates"),
            (&[cost_header, count_status, refund_status], slots, "a slot is always given back"),
            (&[ban], slots, "a full house is not the fault of whoever comes next"),
            (&[ban], reserve, "a refusal would keep out those whom the reserve is for"),
            (&[refund_status], count_status, "keep one of the two"),
            (&[reserve], (self.queue.is_some(), "queue"), "a queue serves everyone in order"),
            (
                &[(self.on_failure.is_some(), "on_failure")],
                unshared,
                "only a shared limit waits for Redis",
            ),
            (
                &[ban, reserve, cost, costs, cost_header, count_status, refund_status, adaptive],
                uncounted,
                "nothing is counted when that is \"unlimited\" or \"deny\"",
            ),
        ];
        for (fields, (other_is_set, other), why) in rules {
            if let Some((_, field)) = fields.iter().find(|(is_set, _)| *is_set && other_is_set) {
                return Err(clash(at, field, other, why));
            }
        }
        Ok(())
    }
}

impl Parse for Mode {
    const EXPECTED: &'static str = "\"enforce\", \"shadow\" or \"soft\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(
            text,
            "mode",
            &[("enforce", Self::Enforce), ("shadow", Self::Shadow), ("soft", Self::Soft)],
        )
    }
}

impl Parse for Scope {
    const EXPECTED: &'static str = "\"shared\", \"local\" or \"partitioned\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(
            text,
            "scope",
            &[("shared", Self::Shared), ("local", Self::Local), ("partitioned", Self::Partitioned)],
        )
    }
}
