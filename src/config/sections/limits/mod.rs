//! `[limits.NAME]`.

mod allowance;
mod backstop;
mod conflicts;
mod context;
mod cost;
mod key;
mod limit;
mod lookalikes;
mod matcher;
mod quota;
mod replaces;
mod reserve_adaptive;
mod tracking;

use std::collections::BTreeMap;
use std::time::Duration;

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use self::allowance::{PlanSection, Queue, Units};
pub use self::context::Context;
use self::cost::{Cost, CostSection};
use self::matcher::MatcherSection;
pub use self::quota::{QuotaError, QuotaSpec};
use self::reserve_adaptive::{AdaptiveSection, ReserveSection};
use self::tracking::Threshold;
use crate::algorithm::{Algorithm, Calendar, OnFailure, Scope};
use crate::config::key_path::KeyPath;
use crate::config::value::{Bounded, OneOrMany, Parse, Parsed, word};
use crate::config::{Error, RateSpec};
use crate::policy::{KeyPart, Limit, Mode, StatusPattern};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [limits.per-ip]")]
pub struct LimitSection {
    /// Count per period. A limit has `rate` or `concurrency`.
    rate: Option<Parsed<RateSpec>>,
    /// How many pass at once. Default: the rate's count; 1 for a leaky bucket.
    burst: Option<Units>,
    /// Default: token-bucket.
    algorithm: Option<Parsed<Algorithm>>,
    /// For a leaky bucket: how many may wait beyond `burst`.
    queue: Option<Queue>,
    /// How many requests may be in flight.
    concurrency: Option<Units>,
    /// Who is counted. Default: ip.
    key: Option<OneOrMany<Parsed<KeyPart>>>,
    /// Bits of an IPv6 address that make one client. Default: 64.
    ipv6_prefix: Option<Bounded<1, 128>>,
    /// The requests that it applies to. Default: all.
    r#match: Option<OneOrMany<MatcherSection>>,
    /// Requests that it leaves alone.
    except: OneOrMany<MatcherSection>,
    /// Limits that stand aside wherever this one applies.
    replaces: OneOrMany<String>,
    /// Units that a request spends. Default: 1.
    cost: Option<Cost>,
    /// Other costs for some requests; the first that matches wins.
    costs: OneOrMany<CostSection>,
    /// The response header or trailer in which the upstream states the true cost.
    cost_header: Option<Parsed<HeaderName>>,
    /// Keep the charge only for these statuses.
    count_status: Option<OneOrMany<Parsed<StatusPattern>>>,
    /// Give the charge back for these statuses.
    refund_status: Option<OneOrMany<Parsed<StatusPattern>>>,
    /// How long a refusal keeps the caller out.
    ban: Option<Parsed<Duration>>,
    /// Other numbers for callers on a plan.
    plans: BTreeMap<String, PlanSection>,
    /// Other numbers for a tenant.
    tenants: BTreeMap<String, PlanSection>,
    /// Where days, weeks and months begin, such as "America/New_York". Default: UTC.
    timezone: Option<Parsed<Calendar>>,
    /// Keeps each verified caller's daily totals for 400 days.
    record: bool,
    /// For a fixed window: shares of the capacity at which to send an event.
    notify_at: Option<OneOrMany<Parsed<Threshold>>>,
    /// Default: enforce.
    mode: Option<Parsed<Mode>>,
    /// The status of a refusal. Default: 429.
    status: Option<Bounded<400, 599>>,
    /// Keeps the last part of the capacity for some requests.
    reserve: Option<ReserveSection>,
    /// Tightens the limit while the upstream struggles.
    adaptive: Option<AdaptiveSection>,
    /// Who shares the allowance. Default: shared.
    scope: Option<Parsed<Scope>>,
    /// What happens while Redis is down. Default: redis.on_failure.
    on_failure: Option<Parsed<OnFailure>>,
}

pub fn build(
    at: &KeyPath<'_>,
    sections: BTreeMap<String, LimitSection>,
    context: &mut Context<'_>,
) -> Result<Vec<Limit>, Error> {
    let (mut limits, mut replaces) = (Vec::new(), Vec::new());
    for (name, mut section) in sections {
        replaces.push(std::mem::take(&mut section.replaces).0);
        limits.push(section.build(&at.key(&name), limits.len(), &name, context)?);
    }
    replaces::link(at, &mut limits, &replaces)?;
    backstop::require(at, &limits, context)?;
    lookalikes::warn(&limits, context);
    if limits.is_empty() {
        context.warnings.push("there are no limits, so every request is forwarded".into());
    }
    Ok(limits)
}

impl LimitSection {
    pub fn per_address(rate: RateSpec, burst: Option<u64>) -> Self {
        Self { rate: Some(Parsed(rate)), burst: burst.map(Bounded), ..Self::default() }
    }

    pub fn with_algorithm(self, algorithm: Option<Algorithm>, queue: Option<u32>) -> Self {
        Self { algorithm: algorithm.map(Parsed), queue: queue.map(u64::from).map(Bounded), ..self }
    }
}

impl Parse for Algorithm {
    const EXPECTED: &'static str = "\"token-bucket\", \"leaky-bucket\", \"fixed-window\", \"sliding-window\" or \"sliding-log\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(text, "algorithm", &Self::RATES.map(|algorithm| (algorithm.name(), algorithm)))
    }
}

impl Parse for Mode {
    const EXPECTED: &'static str = "\"enforce\", \"shadow\" or \"soft\"";

    fn parse(text: &str) -> Result<Self, String> {
        let modes = [Self::Enforce, Self::Shadow, Self::Soft];
        word(text, "mode", &modes.map(|mode| (mode.name(), mode)))
    }
}

impl Parse for Scope {
    const EXPECTED: &'static str = "\"shared\", \"local\" or \"partitioned\"";

    fn parse(text: &str) -> Result<Self, String> {
        let scopes =
            [("shared", Self::Shared), ("local", Self::Local), ("partitioned", Self::Partitioned)];
        word(text, "scope", &scopes)
    }
}
