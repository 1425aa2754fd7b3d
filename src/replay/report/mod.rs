//! What a replay found.

pub mod html;
mod plot;
mod recommend;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

pub use self::recommend::Recommendation;
use super::Replay;
use super::read::FileReport;
use super::tally::{Bin, LimitTally};
use crate::algorithm::{Algorithm, Quota, Timestamp};
use crate::policy::Limit;

pub const CAVEAT: &str = "A log cannot show how clients would have reacted to a refusal. Real ones \
    may retry, slow down or give up.";

#[derive(Serialize)]
pub struct Report {
    pub requests: u64,
    pub skipped: u64,
    pub admitted: u64,
    pub refused: u64,
    /// Requests in Tidegate's own log that never came before the limits, such as those without a route.
    pub undecided: u64,
    pub first: jiff::Timestamp,
    pub last: jiff::Timestamp,
    pub files: Vec<FileReport>,
    pub notes: Vec<String>,
    pub limits: BTreeMap<String, LimitReport>,
    pub bin_seconds: u64,
    pub timeline: Vec<Bin>,
}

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

/// The least value that so many thousandths of `sorted` do not exceed.
fn percentile(sorted: &[u64], thousandths: usize) -> u64 {
    let rank = (sorted.len() * thousandths).div_ceil(1000);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}

fn instant(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(time.as_micros() as i64).unwrap_or_default()
}

/// To the second, in UTC.
pub fn when(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

impl Report {
    pub(super) fn new(replay: &Replay<'_>, files: Vec<FileReport>) -> Self {
        let mut notes = replay.coverage.of_policy(replay.policy);
        if replay.observing && replay.coverage.believed > 0 {
            notes.push("X-Forwarded-For was believed from private addresses. List your proxies in client.trusted_proxies.".into());
        }
        for FileReport { name, skipped, skipped_lines, out_of_order, .. } in &files {
            let shown = skipped_lines.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
            let more = if *skipped > skipped_lines.len() as u64 { ", …" } else { "" };
            notes.extend((*skipped > 0).then(|| {
                format!("{name}: skipped {skipped} lines that are not requests ({shown}{more}).")
            }));
            notes.extend((*out_of_order > 0).then(|| {
                format!("{name}: {out_of_order} lines were too far out of order, and were taken as they came, which can overstate refusals. Sort it, or give its parts as separate files.")
            }));
        }
        let limits = replay.policy.all_limits().zip(&replay.limits);
        let total = replay.timeline.total();
        Self {
            requests: files.iter().map(|file| file.requests).sum(),
            skipped: files.iter().map(|file| file.skipped).sum(),
            admitted: total.admitted,
            refused: total.refused,
            undecided: replay.undecided,
            first: instant(replay.timeline.first),
            last: instant(replay.timeline.last),
            limits: limits
                .map(|(limit, tally)| (limit.name().into(), LimitReport::new(replay, limit, tally)))
                .collect(),
            bin_seconds: replay.timeline.width,
            timeline: replay.timeline.bins.clone(),
            files,
            notes,
        }
    }
}

impl LimitReport {
    fn new(replay: &Replay<'_>, limit: &Limit, tally: &LimitTally) -> Self {
        let mut peaks: Vec<_> = tally.callers.values().map(|caller| caller.peak).collect();
        peaks.sort_unstable();
        let refused = tally
            .callers
            .values()
            .filter_map(|caller| Some((caller.requests, caller.refusals.as_deref()?)));
        let mut refused: Vec<_> = refused.collect();
        refused.sort_unstable_by_key(|(_, refusals)| {
            (Reverse(refusals.count), refusals.first, &refusals.who)
        });
        let hardest_hit = refused.iter().take(10).map(|&(requests, refusals)| Hit {
            who: refusals.who.clone(),
            requests,
            refused: refusals.count,
            first: instant(refusals.first),
            last: instant(refusals.last),
        });

        let own = limit.allowances.own;
        let period = limit.allowances.quotas().next().map(|quota| quota.rate().period_in_words());
        let blind = limit.algorithm == Algorithm::Concurrency && replay.coverage.no_duration > 0;
        let [p50, p95, p99, max] = [500, 950, 990, 1000].map(|share| percentile(&peaks, share));
        Self {
            allowance: (!replay.observing).then(|| format!("{own}, by {}", limit.key)),
            mode: limit.mode.name(),
            capacity: own.quota().filter(|_| !replay.observing).map(Quota::capacity),
            matched: tally.matched,
            refused: tally.refused,
            delayed: tally.delayed,
            keys: tally.callers.len(),
            keys_refused: refused.len(),
            hardest_hit: hardest_hit.collect(),
            peak_unit: match limit.algorithm {
                Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                    "burst needed at this rate".into()
                }
                Algorithm::Concurrency => "in flight".into(),
                _ => format!("per {}", period.unwrap_or_default()),
            },
            peak: Percentiles { p50, p95, p99, max },
            recommended: if blind {
                Vec::new()
            } else {
                recommend::for_limit(limit, tally, replay.observing)
            },
            notes: if replay.observing { Vec::new() } else { replay.coverage.of_limit(limit) },
            peaks,
        }
    }

    pub fn verb(&self) -> &'static str {
        if self.mode == "enforce" { "refused" } else { "would refuse" }
    }
}
