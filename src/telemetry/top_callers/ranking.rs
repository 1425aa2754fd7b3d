//! The callers with the most requests, found without counting every caller.

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};
use foldhash::HashMap;

use super::RANKED;
use crate::policy::Subject;
use crate::telemetry::LimitResult;

/// A sketch of this size undercounts a caller by at most 1.4% of the limit's requests.
const SKETCH_SIZE: usize = 256;

/// Callers with their counts, the highest first.
pub type Ranking = Vec<(Subject, u64)>;

pub struct Rankings {
    pub heaviest: Ranking,
    pub most_refused: Ranking,
}

/// Of one limit's requests.
pub struct Sketches {
    passed: FrequentItemsSketch<Subject>,
    refused: FrequentItemsSketch<Subject>,
}

impl Sketches {
    pub fn new() -> Option<Self> {
        let sketch = || FrequentItemsSketch::new(SKETCH_SIZE).ok();
        Some(Self { passed: sketch()?, refused: sketch()? })
    }

    pub fn note(&mut self, subject: Subject, result: LimitResult) {
        if result.is_refusal() { &mut self.refused } else { &mut self.passed }.update(subject);
    }

    pub fn merge(&mut self, other: &Self) {
        self.passed.merge(&other.passed);
        self.refused.merge(&other.refused);
    }

    pub fn rankings(&self) -> Rankings {
        Rankings {
            heaviest: rank(counts(&self.passed).chain(counts(&self.refused)), RANKED),
            most_refused: rank(counts(&self.refused), RANKED),
        }
    }
}

fn counts(sketch: &FrequentItemsSketch<Subject>) -> impl Iterator<Item = (Subject, u64)> {
    let rows = sketch.frequent_items_with_threshold(ErrorType::NoFalseNegatives, 0);
    rows.into_iter().map(|row| (row.item().clone(), row.lower_bound()))
}

/// Adds up each caller's counts, and keeps the highest.
pub fn rank(counts: impl IntoIterator<Item = (Subject, u64)>, most: usize) -> Ranking {
    let mut totals = HashMap::<Subject, u64>::default();
    for (subject, count) in counts {
        *totals.entry(subject).or_default() += count;
    }

    let mut ranking: Ranking = totals.into_iter().filter(|(_, count)| *count > 0).collect();
    ranking.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    ranking.truncate(most);
    ranking
}
