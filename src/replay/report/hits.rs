//! The callers who are refused most.

use std::cmp::Reverse;

use serde::Serialize;

use super::words::instant;
use crate::replay::refusals::Refusals;
use crate::replay::stats::LimitStats;

const HITS_KEPT: usize = 10;

#[derive(Clone, Serialize)]
pub struct Hit {
    pub who: String,
    pub requests: u64,
    pub refused: u64,
    pub first: jiff::Timestamp,
    pub last: jiff::Timestamp,
}

pub(super) fn hardest_hit(
    LimitStats { callers, .. }: &LimitStats,
    refusals: &Refusals,
) -> Vec<Hit> {
    let mut refused: Vec<_> = refusals.callers.iter().collect();
    refused.sort_unstable_by_key(|&(caller, own)| (Reverse(own.count), own.first, caller));
    let hits = refused.into_iter().take(HITS_KEPT).map(|(&caller, own)| Hit {
        who: callers.name(caller).into(),
        requests: callers.requests[caller as usize],
        refused: own.count,
        first: instant(own.first),
        last: instant(own.last),
    });
    hits.collect()
}
