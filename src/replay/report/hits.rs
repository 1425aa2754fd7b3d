//! The callers who are refused most.

use std::cmp::Reverse;
use std::io;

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
) -> io::Result<Vec<Hit>> {
    let mut refused: Vec<_> = refusals.callers.iter().collect();
    refused.sort_unstable_by_key(|&(caller, own)| (Reverse(own.count), own.first, caller));
    refused.truncate(HITS_KEPT);
    let names = callers.names(&Vec::from_iter(refused.iter().map(|(caller, _)| **caller)))?;
    let hits = refused.into_iter().zip(names).map(|((&caller, own), who)| Hit {
        who,
        requests: callers.requests[caller as usize],
        refused: own.count,
        first: instant(own.first),
        last: instant(own.last),
    });
    Ok(hits.collect())
}
