//! Runs one policy test, from empty counts.

use std::net::Ipv4Addr;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::Serialize;

use super::file::{Expect, PolicyTest, RequestLine, Step};
use crate::algorithm::Timestamp;
use crate::cli::offline_request::{OfflineRequest, read_body};
use crate::config::{Config, Parsed};
use crate::identity::api_key_value;
use crate::limiter::{Decision, Problem, Verdict};
use crate::policy::{ApiKeyId, Body, Limit, Request};
use crate::proxy::{self, RuntimeConfig};
use crate::replay::OfflineLimiter;

/// 2030-04-01T00:00:00Z, when a day, a week and a month all begin.
const START: Timestamp = Timestamp::from_micros(1_901_232_000_000_000);
/// In the year 2255.
const END: Timestamp = Timestamp::from_micros(9_000_000_000_000_000);

#[derive(Serialize)]
pub struct Failure {
    /// From 1.
    pub step: usize,
    pub request: String,
    pub expected: String,
    pub got: String,
}

pub async fn run(test: &PolicyTest, config: &Config) -> Result<(), Failure> {
    let (mut limiter, mut now) = (OfflineLimiter::new(&config.rules.limiter), START);
    for (step, number) in test.steps.iter().zip(1..) {
        now = later(now, step.wait);
        let Some(Parsed(line @ RequestLine(method, url))) = &step.request else { continue };

        let times = step.times.unwrap_or(1);
        for nth in 1..=times {
            let result = send(step, line, config, &mut limiter, now).await;
            now = later(now, step.every);
            let Err(got) = result.unwrap_or_else(|error| Err(format!("{error:#}"))) else {
                continue;
            };
            let expected = step.expect.map_or("a valid request", |Parsed(expect)| expect.name());
            let which =
                if times > 1 { format!(", request {nth} of {times}") } else { String::new() };
            return Err(Failure {
                step: number,
                request: format!("{method} {url}{which}"),
                expected: step
                    .by
                    .as_ref()
                    .map_or(expected.into(), |by| format!("{expected} by {by}")),
                got,
            });
        }
    }
    Ok(())
}

/// The clock stops at [`END`], so that no sum of waits leaves the calendar.
fn later(now: Timestamp, wait: Option<Parsed<Duration>>) -> Timestamp {
    wait.map_or(now, |Parsed(wait)| now + wait).min(END)
}

/// The inner error is what happened, if that is not what the step expects.
async fn send(
    step: &Step,
    RequestLine(method, url): &RequestLine,
    Config { rules, has_lookup, .. }: &Config,
    limiter: &mut OfflineLimiter<'_>,
    now: Timestamp,
) -> anyhow::Result<Result<(), String>> {
    let offline = OfflineRequest {
        method: method.clone(),
        url: url.clone(),
        headers: headers(step, rules)?,
        peer: step.ip.unwrap_or(Ipv4Addr::new(192, 0, 2, 1).into()),
        names: [&step.tenant, &step.user, &step.plan].map(Clone::clone),
    };
    let (head, mut identity) = offline.receive(rules).await?;
    // A key that is not listed stands for one that the lookup would have accepted.
    let takes_any_key = *has_lookup || rules.limiter.identity.has_stated_callers;
    let key =
        step.api_key.as_ref().filter(|_| takes_any_key).map(|key| ApiKeyId::of(key.as_bytes()));
    identity.callers.first.api_key = identity.callers.first.api_key.or(key);

    let attributes = Vec::from_iter(step.attributes.clone());
    let request = proxy::policy_request(&head, !step.body.is_empty()).with_attributes(&attributes);
    if attributes.is_empty() && !rules.routes.is_empty() {
        let Some(route) = rules.routes.find(&request) else {
            anyhow::bail!("404, since no route takes it")
        };
        if let Err(problem) =
            rules.routes[route].guard_credential(&rules.limiter, &request, &identity)
        {
            let is_expected = step.expect == Some(Parsed(Expect::Refused)) && step.by.is_none();
            return Ok(if is_expected { Ok(()) } else { Err(in_words(&problem)) });
        }
    }

    let body = read_body(rules, &request, &identity, step.body.as_bytes());
    let request = request.with_body(body.as_ref().map_or(Body::Unknown, Body::Read));
    let duration = step.duration.map_or(Duration::ZERO, |Parsed(duration)| duration);
    let final_cost = |limit: &Limit| final_cost(step, limit, &request, rules);
    let decision = limiter.decide(&request, identity, (now, duration), final_cost);
    Ok(judge(step, &decision, &request, rules))
}

fn headers(step: &Step, rules: &RuntimeConfig) -> anyhow::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in &step.headers {
        headers.append(name.parse::<HeaderName>()?, HeaderValue::from_bytes(value.as_bytes())?);
    }
    if let Some((key, name)) =
        step.api_key.as_ref().zip(rules.limiter.identity.api_key_headers.first())
    {
        headers.append(name, api_key_value(name, key.as_bytes())?);
    }
    if !step.body.is_empty() {
        let is_json = step.body.trim_start().starts_with(['{', '[']);
        let kind = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
    }
    Ok(headers)
}

fn final_cost(
    step: &Step,
    limit: &Limit,
    request: &Request<'_>,
    rules: &RuntimeConfig,
) -> Option<u64> {
    let status = StatusCode::from_u16(step.status.unwrap_or(200)).ok()?;
    if limit.costs.is_refunded(status) {
        return Some(0);
    }
    if !limit.unit.is_metered() {
        return step.cost.filter(|_| limit.costs.header.is_some());
    }
    match step.tokens {
        Some(tokens) => {
            rules.limiter.policy.prices.cost(limit.unit, &request.body.call()?.model, tokens.into())
        }
        // A model server's error uses no tokens.
        None => (!status.is_success()).then_some(0),
    }
}

fn judge(
    step: &Step,
    decision: &Decision<'_>,
    request: &Request<'_>,
    rules: &RuntimeConfig,
) -> Result<(), String> {
    let names = |limits: &mut dyn Iterator<Item = &Limit>| {
        Vec::from_iter(limits.map(|limit| limit.name().to_owned()))
    };
    let enforced = || decision.charges().filter(|(limit, _)| limit.is_enforced());
    let refusing = enforced().filter(|(_, charge)| charge.result.refuses()).map(|(limit, _)| limit);
    let delaying = enforced()
        .filter(|(_, charge)| charge.result.status().is_some_and(|own| !own.delay.is_zero()));
    let (delaying, objecting) =
        (names(&mut delaying.map(|(limit, _)| limit)), names(&mut decision.shadow_denials()));

    let problem = Problem::of(decision.verdict, request.body, &rules.limiter.style);
    let mut refusing = names(&mut refusing.chain(decision.verdict.limit()));
    refusing.sort_unstable();
    refusing.dedup();

    let is_by = |limits: &[String]| step.by.as_ref().is_none_or(|by| limits.contains(by));
    let holds = match (step.expect.map(|Parsed(expect)| expect), decision.verdict) {
        (None, _) | (Some(Expect::Allowed), Verdict::Admit { .. }) => true,
        (Some(Expect::Delayed), Verdict::Admit { .. }) => !delaying.is_empty() && is_by(&delaying),
        (Some(Expect::WouldRefuse), Verdict::Admit { .. }) => {
            !objecting.is_empty() && is_by(&objecting)
        }
        (Some(Expect::Refused), _) => problem.is_some() && is_by(&refusing),
        _ => false,
    };
    match problem {
        _ if holds => Ok(()),
        Some(problem) if refusing.is_empty() => Err(in_words(&problem)),
        Some(problem) => {
            Err(format!("refused by {}. {}", refusing.join(" and "), problem.detail()))
        }
        None if !delaying.is_empty() => Err(format!("delayed by {}", delaying.join(" and "))),
        None if !objecting.is_empty() => {
            Err(format!("allowed, but {} would refuse it", objecting.join(" and ")))
        }
        None => Err(match decision.verdict.info() {
            Some(info) => format!(
                "allowed, with {} left on {}",
                info.limit.unit.amount(info.status.remaining),
                info.limit.name()
            ),
            None => "allowed, and no enforced limit applies".into(),
        }),
    }
}

fn in_words(problem: &Problem<'_>) -> String {
    format!("refused with {}. {}", problem.status.as_u16(), problem.detail())
}
