//! What a replay found about one limit.

use std::collections::BTreeMap;
use std::io;

use indicatif::ProgressBar;
use serde::Serialize;
use toml::Table;

use super::choice::{Choice, Recommendation};
use super::hits::{Hit, hardest_hit};
use super::words::cost;
use crate::algorithm::{Algorithm, Quota};
use crate::llm::{MODEL, Unit};
use crate::policy::Limit;
use crate::replay::play::Results;
use crate::replay::what_if::{self, Numbers, Rerun, SPARED_THOUSANDTHS, percentile};

pub struct Settings<'a> {
    /// The config's `[limits]`, as written. `None` if there is no config, and the one limit only
    /// watches.
    pub tables: Option<&'a Table>,
    pub has_alternatives: bool,
    pub progress: &'a ProgressBar,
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
    pub mean_wait_s: f64,
    pub longest_wait_s: f64,
    pub keys: usize,
    pub keys_refused: usize,
    pub hardest_hit: Vec<Hit>,
    /// What a peak is measured in.
    pub peak_unit: String,
    pub peak: Percentiles,
    pub recommended: Vec<Recommendation>,
    pub alternatives: Vec<Choice>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub is_enforced: bool,
    #[serde(skip)]
    pub(super) own_numbers: Option<Numbers>,
    /// How many callers have a peak above half of each power of two, and not above it.
    #[serde(skip)]
    pub(super) peak_counts: BTreeMap<u64, usize>,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p95: u64,
    pub p99: u64,
    pub max: u64,
}

impl LimitReport {
    pub(super) fn new(
        results: &Results<'_>,
        limit: &Limit,
        settings: &Settings<'_>,
    ) -> io::Result<Self> {
        let (stats, none) = (&results.limits[limit.index], Table::new());
        let table = settings.tables.map_or(Some(&none), |all| all.get(limit.name())?.as_table());
        let rerun = Rerun { limit, stats, table: table.unwrap_or(&none) };
        let peaks = rerun.peaks()?;
        let mut sorted: Vec<_> =
            peaks.iter().map(|peak| peak.units).filter(|&units| units > 0).collect();
        sorted.sort_unstable();
        let [p50, p95, p99, max] = [500, 950, 990, 1000].map(|share| percentile(&sorted, share));
        let alike =
            sorted.chunk_by(|one, next| one.next_power_of_two() == next.next_power_of_two());

        let has_config = settings.tables.is_some();
        let own = limit.allowances.own.quota().filter(|_| has_config);
        let mut report = Self {
            allowance: has_config.then(|| {
                format!("{}, by {}", limit.allowances.own.in_words(limit.unit), limit.key)
            }),
            mode: limit.mode.name(),
            capacity: own.map(Quota::capacity),
            matched: stats.matched,
            refused: stats.refusals.requests,
            delayed: stats.waits.count,
            mean_wait_s: stats.waits.total.as_secs_f64() / stats.waits.count.max(1) as f64,
            longest_wait_s: stats.waits.longest.as_secs_f64(),
            keys: stats.callers.len(),
            keys_refused: stats.refusals.callers.len(),
            hardest_hit: hardest_hit(stats, &stats.refusals)?,
            peak_unit: peak_unit(limit),
            peak: Percentiles { p50, p95, p99, max },
            recommended: Vec::new(),
            alternatives: Vec::new(),
            notes: if has_config { results.coverage.of_limit(limit) } else { Vec::new() },
            is_enforced: limit.is_enforced(),
            own_numbers: own.map(Numbers::of),
            peak_counts: alike.map(|peaks| (peaks[0].next_power_of_two(), peaks.len())).collect(),
        };

        // Without durations a log understates the need for slots, and it never has bodies.
        let is_blind = (limit.algorithm == Algorithm::Concurrency
            && results.coverage.no_duration > 0)
            || limit.body_fields.iter().any(|name| name.folded() != MODEL);
        // With no config, the limit that is offered is a token bucket.
        let watching =
            limit.allowances.own.quota().and_then(|own| Quota::token_bucket(own.rate(), 1));
        if let Some(like) = own.or(watching).filter(|_| table.is_some() && !is_blind) {
            drop(sorted);
            let recommended = what_if::recommend(&rerun, &peaks, like)?;
            drop(peaks);
            report.try_numbers(&rerun, like, &recommended, settings)?;
        }
        Ok(report)
    }

    fn try_numbers(
        &mut self,
        rerun: &Rerun<'_>,
        like: Quota,
        recommended: &[Numbers],
        settings: &Settings<'_>,
    ) -> io::Result<()> {
        let lead = recommended.get(1).or(recommended.first()).copied();
        let chosen: Vec<_> =
            self.own_numbers.into_iter().chain(lead).chain(recommended.iter().copied()).collect();
        let has_grid = settings.has_alternatives && !chosen.is_empty();
        let grid = if has_grid { what_if::grid(rerun.limit, &chosen, like) } else { Vec::new() };

        for (&numbers, spared) in recommended.iter().zip(SPARED_THOUSANDTHS) {
            let untouched_percent = spared as f64 / 10.0;
            let found = match self.recommended.last().filter(|last| last.choice.numbers == numbers)
            {
                Some(same) => Recommendation { untouched_percent, ..same.clone() },
                None => {
                    let refusals = rerun.refusals(numbers)?;
                    let choice = Choice::new(rerun, like, numbers, &refusals);
                    let hardest_hit = hardest_hit(rerun.stats, &refusals)?;
                    Recommendation {
                        untouched_percent,
                        toml: choice.toml.clone(),
                        choice,
                        hardest_hit,
                    }
                }
            };
            self.recommended.push(found);
        }
        for (&numbers, nth) in grid.iter().zip(1..) {
            settings.progress.set_message(format!(
                "{}: {nth} of {}",
                rerun.limit.name(),
                grid.len()
            ));
            self.alternatives.push(Choice::new(rerun, like, numbers, &rerun.refusals(numbers)?));
        }
        Ok(())
    }

    /// The recommendation that a report leads with: the one that spares 99% of callers, if the
    /// algorithm can have such numbers.
    pub fn lead(&self) -> Option<&Recommendation> {
        self.recommended.get(1).or(self.recommended.first())
    }

    /// What the limit did as it stands. `None` if there is no config.
    pub fn in_words(&self) -> Option<String> {
        let verb = if self.is_enforced { "Refused" } else { "Would refuse" };
        let mut text = format!(
            "{verb} {}.",
            cost([self.refused, self.matched], [self.keys_refused, self.keys])
        );
        if self.delayed > 0 {
            let Self { delayed, mean_wait_s: mean, longest_wait_s: longest, .. } = self;
            text += &format!(
                " {delayed} stood in the queue, for {mean:.2} s on average and {longest:.2} s at most."
            );
        }
        self.allowance.is_some().then_some(text)
    }

    /// With no config, those whom the lead recommendation would hit.
    pub fn hits_to_show(&self) -> &[Hit] {
        let lead = self.lead().filter(|_| self.allowance.is_none());
        lead.map_or(&self.hardest_hit, |lead| &lead.hardest_hit)
    }
}

fn peak_unit(limit: &Limit) -> String {
    let period = limit.allowances.quotas().next().map(|quota| quota.rate().period_in_words());
    let unit =
        if limit.unit == Unit::Dollars { "millionths of a dollar" } else { limit.unit.name() };
    match limit.algorithm {
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            format!("{unit} of burst needed at this rate")
        }
        Algorithm::Concurrency => "requests in flight".into(),
        _ => format!("{unit} per {}", period.unwrap_or_default()),
    }
}
