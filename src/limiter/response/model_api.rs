//! What the client of a model's API is told of its limits.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Problem, ResponseStyle};
use crate::algorithm::{Algorithm, micros};
use crate::clock;
use crate::limiter::verdict::verdict;
use crate::limiter::{Decision, RateLimitInfo};
use crate::llm::{ModelCall, Tokens, Unit};
use crate::policy::{Limit, Policy};

const REQUESTS: [&str; 3] =
    ["x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"];
const TOKENS: [&str; 3] =
    ["x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"];

impl ResponseStyle {
    /// OpenAI's, for the tightest limit on requests and the tightest on tokens.
    pub fn model_api_headers(&self, decision: &Decision<'_>) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut add = |names: [&'static str; 3], is_counted: fn(&Limit) -> bool| {
            let charges = decision.charges().filter(|(limit, _)| is_counted(limit));
            let info = verdict(decision.policy, charges.map(|(_, charge)| charge)).info()?;
            let reset = go_duration(info.status.reset.since(clock::now())).try_into().ok()?;
            let values = [info.quota.burst().into(), info.status.remaining.into(), reset];
            headers.extend(
                names.map(HeaderName::from_static).into_iter().zip::<[HeaderValue; 3]>(values),
            );
            Some(())
        };
        if self.x_ratelimit || self.ietf_10 {
            add(REQUESTS, |limit| {
                !limit.unit.is_metered() && limit.algorithm != Algorithm::Concurrency
            });
            add(TOKENS, |limit| limit.unit.is_metered() && limit.unit != Unit::Dollars);
        }
        headers
    }
}

impl Problem<'_> {
    /// An SDK shows only the message, so that has to say which limit refused, and why.
    pub fn explain_for_model_api(&mut self, decision: &Decision<'_>, call: Option<&ModelCall>) {
        let Some(info @ RateLimitInfo { limit, quota, status }) = self.exceeded() else { return };
        let (name, unit, rate) = (limit.name(), limit.unit, quota.rate());
        let allowed = match (unit, limit.algorithm) {
            (_, Algorithm::Concurrency) => format!("{} requests at once", rate.count()),
            (Unit::Requests, _) => {
                format!("{} requests per {}", rate.count(), rate.period_in_words())
            }
            _ => format!("{} per {}", unit.amount(rate.count()), rate.period_in_words()),
        };
        let mut sentence = format!("Rate limit exceeded: `{name}` allows {allowed}.");

        let charge = decision.charges().find(|(own, _)| own.index == limit.index);
        if let Some(((_, charge), call)) = charge.zip(call).filter(|_| unit.is_metered()) {
            let [cost, left] =
                [charge.check.cost, status.remaining].map(|units| unit.amount(units));
            sentence += &format!(" This request reserves {cost}, with {left} left.");
            if fits_without_output(decision.policy, info, call) {
                let cap = call.estimate.output;
                sentence += &format!(
                    " Its output cap of {cap} tokens is the cause; set a lower max_tokens."
                );
            }
        }
        self.sentence = sentence.into();
    }
}

fn fits_without_output(policy: &Policy, info: RateLimitInfo<'_>, call: &ModelCall) -> bool {
    let input = Tokens { output: 0, ..call.estimate };
    let cost = policy.prices.cost(info.limit.unit, &call.model, input);
    call.estimate.output > 0 && cost.is_some_and(|cost| cost < info.status.remaining)
}

/// As Go prints one, which is what OpenAI sends: `20ms`, `1.5s` or `6m0s`.
fn go_duration(span: Duration) -> String {
    let millis = micros(span).div_ceil(1000);
    let (hours, minutes) = (millis / 3_600_000, millis / 60_000 % 60);
    let seconds = (millis % 60_000) as f64 / 1000.0;
    match millis {
        1..1000 => format!("{millis}ms"),
        0..60_000 => format!("{seconds}s"),
        60_000..3_600_000 => format!("{minutes}m{seconds}s"),
        _ => format!("{hours}h{minutes}m{seconds}s"),
    }
}
