//! Which numbers are worth trying.

use std::collections::BTreeMap;
use std::io;

use super::rerun::Peak;
use super::{Numbers, Rerun};
use crate::algorithm::{MAX_UNITS, Quota};
use crate::llm::{MIN_MONEY_BURST, Unit};
use crate::policy::Limit;

/// The shares of callers that the three recommendations never refuse.
pub const SPARED_THOUSANDTHS: [usize; 3] = [950, 990, 999];
/// Rates are tried in steps of 1, 2, 3, 5, 10, 20 and so on, up to [`MAX_UNITS`].
const STEPS: u32 = 48;
const GRID_SIDE: usize = 5;

/// One for each of [`SPARED_THOUSANDTHS`], as far as a quota `like` this can have such numbers.
pub fn recommend(rerun: &Rerun<'_>, peaks: &[Peak], like: Quota) -> io::Result<Vec<Numbers>> {
    if !peaks.iter().any(|peak| peak.is_ordinary) {
        return Ok(Vec::new());
    }
    let enough = |needs: &mut dyn Iterator<Item = u64>| {
        let ordinary = needs.zip(peaks).filter(|(_, peak)| peak.is_ordinary);
        let mut needs: Vec<_> = ordinary.map(|(need, _)| need).collect();
        needs.sort_unstable();
        SPARED_THOUSANDTHS.map(|share| capacity(rerun.limit, percentile(&needs, share)))
    };
    if !like.algorithm().is_bucket() {
        let all = enough(&mut peaks.iter().map(|peak| peak.units));
        let all = all.into_iter().map(|count| Numbers { count, burst: None });
        return Ok(all.filter(|numbers| numbers.quota(like).is_some()).collect());
    }

    // Any rate will do with enough burst. This finds the lowest whose burst refills in one period.
    let count_at = |step: u32| [1, 2, 3, 5][step as usize % 4] * 10u64.pow(step / 4);
    let mut tried = BTreeMap::new();
    let mut bursts_at = |step| {
        if let Some(&bursts) = tried.get(&step) {
            return Ok(bursts);
        }
        let bursts =
            enough(&mut rerun.bursts_needed(count_at(step), like.rate().period())?.into_iter());
        tried.insert(step, bursts);
        io::Result::Ok(bursts)
    };

    // Each try is a pass over the whole recording, so the search starts from the usual peak.
    let guess = enough(&mut peaks.iter().map(|peak| peak.units))[0].min(like.rate().count());
    let mut step = (0..STEPS).find(|&step| count_at(step) >= guess).unwrap_or(STEPS);
    let mut found = Vec::new();
    for share in 0..SPARED_THOUSANDTHS.len() {
        while step < STEPS && bursts_at(step)?[share] > count_at(step) {
            step += 1;
        }
        while step > 0 && bursts_at(step - 1)?[share] <= count_at(step - 1) {
            step -= 1;
        }
        found.push(Numbers { count: count_at(step), burst: Some(bursts_at(step)?[share]) });
    }
    Ok(found)
}

/// Every rate with every burst, of those in `chosen` and of doubles and halves of the first.
pub fn grid(limit: &Limit, chosen: &[Numbers], like: Quota) -> Vec<Numbers> {
    let least = capacity(limit, 1);
    let side = |mut values: Vec<u64>, least: u64, is_valid: &dyn Fn(u64) -> bool| {
        let first = values.first().copied().unwrap_or(least);
        let around = (1..=8).flat_map(|shift| [first >> shift, first << shift]);
        let mut around = around.filter(|&value| value >= least && is_valid(value));
        loop {
            values.sort_unstable();
            values.dedup();
            match around.next().filter(|_| values.len() < GRID_SIDE) {
                Some(value) => values.push(value),
                None => return values,
            }
        }
    };

    let is_bucket = like.algorithm().is_bucket();
    let has_count = |count| Numbers { count, ..Numbers::of(like) }.quota(like).is_some();
    let counts = chosen.iter().map(|numbers| numbers.count).collect();
    let counts = side(counts, if is_bucket { 1 } else { least }, &has_count);
    if !is_bucket {
        return counts.into_iter().map(|count| Numbers { count, burst: None }).collect();
    }
    let bursts = chosen.iter().filter_map(|numbers| numbers.burst).collect();
    let bursts = side(bursts, least, &|burst| burst <= MAX_UNITS);
    let row = |count| bursts.iter().map(move |&burst| Numbers { count, burst: Some(burst) });
    counts.into_iter().flat_map(row).collect()
}

/// The least that the config would take, and that leaves an ordinary request `need`.
fn capacity(limit: &Limit, need: u64) -> u64 {
    let least = if limit.unit == Unit::Dollars { MIN_MONEY_BURST } else { 1 };
    let need = need.max(limit.costs.max()).clamp(least, MAX_UNITS);
    let capacity = match &limit.reserve {
        Some(reserve) => ((need + 1) as f64 / (1.0 - reserve.share)).ceil() as u64,
        None => need,
    };
    capacity.min(MAX_UNITS)
}

/// The least value that so many thousandths of `sorted` do not exceed.
pub fn percentile(sorted: &[u64], thousandths: usize) -> u64 {
    let rank = (sorted.len() * thousandths).div_ceil(1000);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}
