//! The numbers that would have left a given share of callers untouched.

use serde::Serialize;

use super::percentile;
use crate::algorithm::{Algorithm, MAX_LOG_COUNT, MAX_UNITS, Rate};
use crate::policy::Limit;
use crate::replay::demand::Ladder;
use crate::replay::tally::LimitTally;

const THOUSANDTHS: [usize; 3] = [950, 990, 999];

#[derive(Serialize)]
pub struct Recommendation {
    /// At least this percentage of callers is never refused.
    pub untouched_percent: f64,
    pub rate: Option<String>,
    pub burst: Option<u64>,
    pub concurrency: Option<u64>,
    /// Of those with the limit's own numbers, at most so many are refused.
    pub keys_refused: usize,
    /// The fields that change. The limit's others stay as they are.
    pub toml: String,
}

pub(super) fn for_limit(limit: &Limit, tally: &LimitTally, observing: bool) -> Vec<Recommendation> {
    let callers = || tally.callers.values().filter(|caller| caller.ordinary);
    let Some(own) = limit.allowances.own.quota().filter(|_| callers().next().is_some()) else {
        return Vec::new();
    };
    let sorted = |mut needs: Vec<u64>| {
        needs.sort_unstable();
        needs
    };
    // With a reserve, ordinary requests have only part of the capacity.
    let capacity = |need: u64| {
        let need = need.max(limit.costs.max()).max(1);
        limit
            .reserve
            .as_ref()
            .map_or(need, |reserve| ((need + 1) as f64 / (1.0 - reserve.share)).ceil() as u64)
            .min(MAX_UNITS)
    };
    let unit = if observing { "min".into() } else { unit(own.rate()) };
    let recommend = |thousandths: usize, needs: &[u64], count: Option<u64>| {
        let enough = percentile(needs, thousandths);
        let (size, slots) = (capacity(enough), limit.algorithm == Algorithm::Concurrency);
        let (rate, burst) =
            ((!slots).then(|| format!("{}/{unit}", count.unwrap_or(size))), count.map(|_| size));
        let fields = [
            rate.as_ref().map(|rate| format!("rate = \"{rate}\"\n")),
            burst.map(|burst| format!("burst = {burst}\n")),
            slots.then(|| format!("concurrency = {size}\n")),
        ];
        let name = if limit.name().contains('.') {
            format!("\"{}\"", limit.name())
        } else {
            limit.name().into()
        };
        Recommendation {
            untouched_percent: thousandths as f64 / 10.0,
            keys_refused: needs.len() - needs.partition_point(|&need| need <= enough),
            toml: format!("[limits.{name}]\n{}", fields.into_iter().flatten().collect::<String>()),
            concurrency: slots.then_some(size),
            rate,
            burst,
        }
    };

    let Some(ladder) = &tally.ladder else {
        let peaks = sorted(callers().map(|caller| caller.peak).collect());
        let possible = |&share: &usize| {
            limit.algorithm != Algorithm::SlidingLog
                || capacity(percentile(&peaks, share)) <= MAX_LOG_COUNT
        };
        return THOUSANDTHS
            .into_iter()
            .filter(possible)
            .map(|share| recommend(share, &peaks, None))
            .collect();
    };
    // Any rate will do with enough burst. This takes the lowest whose burst refills in one period.
    let (mut found, mut wanted) = (Vec::new(), THOUSANDTHS.into_iter().peekable());
    for rung in Ladder::rungs() {
        let needs = sorted(callers().map(|caller| caller.demand.burst(ladder, rung)).collect());
        let fits = |&share: &usize| {
            percentile(&needs, share) <= Ladder::count(rung) || rung + 1 == Ladder::rungs().end
        };
        while let Some(share) = wanted.next_if(fits) {
            found.push(recommend(share, &needs, Some(Ladder::count(rung))));
        }
        if wanted.peek().is_none() {
            break;
        }
    }
    found
}

fn unit(rate: Rate) -> String {
    rate.period_in_words().replace("minutes", "min").replace("minute", "min").replace(' ', "")
}
