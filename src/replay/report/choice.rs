//! One set of numbers for a limit, and what it would cost.

use serde::Serialize;
use toml::Value;

use super::hits::Hit;
use super::words::{cost, count};
use crate::algorithm::{Algorithm, Quota};
use crate::llm::Unit;
use crate::replay::refusals::Refusals;
use crate::replay::what_if::{Numbers, Rerun, block};

#[derive(Clone, Serialize)]
pub struct Choice {
    /// As the config spells it.
    pub rate: Option<String>,
    pub burst: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<u64>,
    pub refused: u64,
    pub keys_refused: usize,
    #[serde(skip)]
    pub(super) numbers: Numbers,
    /// The burst, with its unit.
    #[serde(skip)]
    pub(super) burst_in_words: String,
    #[serde(skip)]
    pub in_words: String,
    /// The numbers and their cost.
    #[serde(skip)]
    pub sentence: String,
    #[serde(skip)]
    pub toml: String,
}

#[derive(Clone, Serialize)]
pub struct Recommendation {
    /// At least this percentage of the callers with the limit's own numbers is never refused.
    pub untouched_percent: f64,
    #[serde(flatten)]
    pub choice: Choice,
    pub hardest_hit: Vec<Hit>,
    /// The whole limit, in shadow mode.
    pub toml: String,
}

impl Choice {
    pub(super) fn new(
        rerun: &Rerun<'_>,
        like: Quota,
        numbers: Numbers,
        refusals: &Refusals,
    ) -> Self {
        let (limit, stats, Numbers { burst, .. }) = (rerun.limit, rerun.stats, numbers);
        let concurrency = (like.algorithm() == Algorithm::Concurrency).then_some(numbers.count);
        let rate = concurrency
            .is_none()
            .then(|| format!("{}/{}", limit.unit.amount(numbers.count), period(rerun, like)));

        let number = |number: u64| Value::from(number as i64);
        let changed = [
            rate.clone().map(|rate| ("rate", rate.into())),
            burst.map(|burst| ("burst", number(burst))),
            concurrency.map(|slots| ("concurrency", number(slots))),
            Some(("mode", "shadow".into())),
        ];
        let changed: Vec<_> = changed.into_iter().flatten().collect();

        let burst_in_words = burst.map(|burst| match limit.unit {
            Unit::Requests => count(burst, "request"),
            unit => unit.amount(burst),
        });
        let in_words = match (&rate, &burst_in_words) {
            (Some(rate), Some(burst)) => format!("{rate} with a burst of {burst}"),
            (Some(rate), None) => rate.clone(),
            (None, _) => format!("{} in flight", count(numbers.count, "request")),
        };
        let (refused, keys_refused) = (refusals.requests, refusals.callers.len());
        let cost = cost([refused, stats.matched], [keys_refused, stats.callers.len()]);
        Self {
            rate,
            burst,
            concurrency,
            refused,
            keys_refused,
            numbers,
            burst_in_words: burst_in_words.unwrap_or_default(),
            sentence: format!("{in_words} would refuse {cost}."),
            in_words,
            toml: block(limit.name(), &changed, rerun.table),
        }
    }
}

/// As the limit's own `rate` spells it, where that says the same.
fn period(rerun: &Rerun<'_>, like: Quota) -> String {
    let written =
        rerun.table.get("rate").and_then(Value::as_str).and_then(|rate| rate.split_once('/'));
    match written {
        Some((count, period))
            if !count.contains('.') && !period.contains('$') && !count.contains("${") =>
        {
            period.trim().into()
        }
        _ => like
            .rate()
            .period_in_words()
            .replace("minutes", "min")
            .replace("minute", "min")
            .replace(' ', ""),
    }
}
