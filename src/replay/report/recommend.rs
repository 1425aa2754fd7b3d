//! The numbers that would have left a given share of callers untouched.

use serde::Serialize;

use super::percentile;
use crate::algorithm::{Algorithm, MAX_LOG_COUNT, MAX_UNITS, Rate};
use crate::policy::Limit;
use crate::replay::required_burst::CandidateRates;
use crate::replay::stats::{CallerStats, LimitStats};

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

pub(super) fn for_limit(limit: &Limit, stats: &LimitStats, observing: bool) -> Vec<Recommendation> {
    let callers: Vec<_> = stats.callers.values().filter(|caller| caller.ordinary).collect();
    let Some(own) = limit.allowances.own.quota().filter(|_| !callers.is_empty()) else {
        return Vec::new();
    };
    let unit = if observing { "min".into() } else { unit(own.rate()) };
    let adviser = Recommender { limit, callers, unit };
    match &stats.candidate_rates {
        Some(candidate_rates) => adviser.rates_and_bursts(candidate_rates),
        None => adviser.capacities(),
    }
}

struct Recommender<'a> {
    limit: &'a Limit,
    /// Those who have the limit's own numbers.
    callers: Vec<&'a CallerStats>,
    /// The period, as it is written in a rate.
    unit: String,
}

impl Recommender<'_> {
    /// For windows and concurrency, which have just one number.
    fn capacities(&self) -> Vec<Recommendation> {
        let peaks = self.needs(|caller| caller.peak);
        let is_possible = |&share: &usize| {
            self.limit.algorithm != Algorithm::SlidingLog
                || self.capacity(percentile(&peaks, share)) <= MAX_LOG_COUNT
        };
        let shares = THOUSANDTHS.into_iter().filter(is_possible);
        shares.map(|share| self.recommend(share, &peaks, None)).collect()
    }

    /// Any rate will do with enough burst. This takes the lowest whose burst refills in one period.
    fn rates_and_bursts(&self, candidate_rates: &CandidateRates) -> Vec<Recommendation> {
        let mut found = Vec::new();
        let mut wanted = THOUSANDTHS.into_iter().peekable();
        for sim in CandidateRates::sims() {
            let needs = self.needs(|caller| caller.required_burst.burst(candidate_rates, sim));
            let count = CandidateRates::count(sim);
            let is_last = sim + 1 == CandidateRates::sims().end;
            let fits = |&share: &usize| is_last || percentile(&needs, share) <= count;
            while let Some(share) = wanted.next_if(fits) {
                found.push(self.recommend(share, &needs, Some(count)));
            }
            if wanted.peek().is_none() {
                break;
            }
        }
        found
    }

    /// Every caller's, in order.
    fn needs(&self, of: impl Fn(&CallerStats) -> u64) -> Vec<u64> {
        let mut needs: Vec<_> = self.callers.iter().copied().map(of).collect();
        needs.sort_unstable();
        needs
    }

    fn capacity(&self, need: u64) -> u64 {
        let need = need.max(self.limit.costs.max()).max(1);
        // With a reserve, ordinary requests have only part of the capacity.
        let capacity = match &self.limit.reserve {
            Some(reserve) => ((need + 1) as f64 / (1.0 - reserve.share)).ceil() as u64,
            None => need,
        };
        capacity.min(MAX_UNITS)
    }

    /// `refill` is a bucket's count per period.
    fn recommend(&self, thousandths: usize, needs: &[u64], refill: Option<u64>) -> Recommendation {
        let enough = percentile(needs, thousandths);
        let size = self.capacity(enough);
        let slots = self.limit.algorithm == Algorithm::Concurrency;
        let rate = (!slots)
            .then(|| format!("{}/{}", self.limit.unit.amount(refill.unwrap_or(size)), self.unit));
        let burst = refill.map(|_| size);
        let concurrency = slots.then_some(size);

        let mut toml = match self.limit.name() {
            name if name.contains('.') => format!("[limits.\"{name}\"]\n"),
            name => format!("[limits.{name}]\n"),
        };
        toml.extend(rate.as_ref().map(|rate| format!("rate = \"{rate}\"\n")));
        toml.extend(burst.map(|burst| format!("burst = {burst}\n")));
        toml.extend(concurrency.map(|slots| format!("concurrency = {slots}\n")));

        Recommendation {
            untouched_percent: thousandths as f64 / 10.0,
            keys_refused: needs.len() - needs.partition_point(|&need| need <= enough),
            rate,
            burst,
            concurrency,
            toml,
        }
    }
}

fn unit(rate: Rate) -> String {
    rate.period_in_words().replace("minutes", "min").replace("minute", "min").replace(' ', "")
}
