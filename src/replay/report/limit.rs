//! What a replay found about one limit.

use std::cmp::Reverse;

use serde::Serialize;

use super::recommend::{self, Recommendation};
use super::{instant, percentile};
use crate::algorithm::{Algorithm, Quota};
use crate::llm::{MODEL, Unit};
use crate::policy::{Limit, Mode};
use crate::replay::Replay;
use crate::replay::stats::{CallerStats, LimitStats};

const HITS_KEPT: usize = 10;

#[derive(Serialize)]
pub struct LimitReport {
    /// `None` when there is no config, and the callers were only watched.
    pub allowance: Option<String>,
    pub mode: &'static str,
    pub capacity: Option<u64>,
    pub matched: u64,
    /// For a limit that is not enforced, those that it would refuse.
    pub refused: u64,
    pub delayed: u64,
    pub keys: usize,
    pub keys_refused: usize,
    pub hardest_hit: Vec<Hit>,
    /// What a peak is measured in.
    pub peak_unit: String,
    pub peak: Percentiles,
    pub recommended: Vec<Recommendation>,
    pub notes: Vec<String>,
    /// Every caller's, in order.
    #[serde(skip)]
    pub peaks: Vec<u64>,
}

#[derive(Serialize)]
pub struct Hit {
    pub who: String,
    pub requests: u64,
    pub refused: u64,
    pub first: jiff::Timestamp,
    pub last: jiff::Timestamp,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p95: u64,
    pub p99: u64,
    pub max: u64,
}

impl LimitReport {
    pub(super) fn new(replay: &Replay<'_>, limit: &Limit, stats: &LimitStats) -> Self {
        let mut peaks: Vec<_> = stats.callers.values().map(|caller| caller.peak).collect();
        peaks.sort_unstable();
        let [p50, p95, p99, max] = [500, 950, 990, 1000].map(|share| percentile(&peaks, share));

        // Without durations, a log understates how many slots are needed.
        let lacks_durations =
            limit.algorithm == Algorithm::Concurrency && replay.coverage.no_duration > 0;
        let blind = lacks_durations || limit.body_fields.iter().any(|name| name.folded() != MODEL);
        let recommended =
            if blind { Vec::new() } else { recommend::for_limit(limit, stats, replay.observing) };

        let own = limit.allowances.own;
        Self {
            allowance: (!replay.observing)
                .then(|| format!("{}, by {}", own.in_words(limit.unit), limit.key)),
            mode: limit.mode.name(),
            capacity: own.quota().filter(|_| !replay.observing).map(Quota::capacity),
            matched: stats.matched,
            refused: stats.refused,
            delayed: stats.delayed,
            keys: stats.callers.len(),
            keys_refused: stats.callers.values().filter(|caller| caller.refusals.is_some()).count(),
            hardest_hit: hardest_hit(stats.callers.values()),
            peak_unit: peak_unit(limit),
            peak: Percentiles { p50, p95, p99, max },
            recommended,
            notes: if replay.observing { Vec::new() } else { replay.coverage.of_limit(limit) },
            peaks,
        }
    }

    pub fn is_enforced(&self) -> bool {
        self.mode == Mode::Enforce.name()
    }

    /// To follow the limit's name; empty if it is enforced.
    pub fn mode_in_brackets(&self) -> String {
        if self.is_enforced() { String::new() } else { format!(" ({})", self.mode) }
    }
}

fn hardest_hit<'a>(callers: impl Iterator<Item = &'a CallerStats>) -> Vec<Hit> {
    let mut refused: Vec<_> =
        callers.filter_map(|caller| Some((caller.requests, caller.refusals.as_deref()?))).collect();
    refused.sort_unstable_by_key(|(_, refusals)| {
        (Reverse(refusals.count), refusals.first, &refusals.who)
    });

    let hits = refused.into_iter().take(HITS_KEPT).map(|(requests, refusals)| Hit {
        who: refusals.who.clone(),
        requests,
        refused: refusals.count,
        first: instant(refusals.first),
        last: instant(refusals.last),
    });
    hits.collect()
}

fn peak_unit(limit: &Limit) -> String {
    let period = limit.allowances.quotas().next().map(|quota| quota.rate().period_in_words());
    let unit = match limit.unit {
        Unit::Requests => String::new(),
        Unit::Dollars => "millionths of a dollar ".into(),
        tokens => format!("{} ", tokens.name()),
    };
    match limit.algorithm {
        Algorithm::TokenBucket | Algorithm::LeakyBucket if limit.unit.is_metered() => {
            unit + "of burst needed at this rate"
        }
        Algorithm::TokenBucket | Algorithm::LeakyBucket => "burst needed at this rate".into(),
        Algorithm::Concurrency => "in flight".into(),
        _ => format!("{unit}per {}", period.unwrap_or_default()),
    }
}
