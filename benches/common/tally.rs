//! What one spell of load saw, whichever program made it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};

/// A response's status and latency.
pub type Answer = (u16, Duration);

pub struct Tally {
    pub elapsed: Duration,
    pub responses_by_status: BTreeMap<u16, u64>,
    pub p99: Duration,
    pub p999: Duration,
}

impl Tally {
    pub fn new(elapsed: Duration, mut answers: Vec<Answer>) -> Self {
        let mut responses_by_status = BTreeMap::new();
        for (status, _) in &answers {
            *responses_by_status.entry(*status).or_default() += 1;
        }
        answers.sort_unstable_by_key(|(_, latency)| *latency);
        let per_mille = |rank: usize| {
            answers.get(answers.len() * rank / 1000).map_or(Duration::ZERO, |(_, latency)| *latency)
        };
        Self { elapsed, responses_by_status, p99: per_mille(990), p999: per_mille(999) }
    }

    pub fn requests(&self) -> u64 {
        self.responses_by_status.values().sum()
    }

    pub fn rate(&self) -> f64 {
        self.requests() as f64 / self.elapsed.as_secs_f64()
    }

    pub fn micros_per_request(&self, cpu_time: Duration) -> f64 {
        cpu_time.as_secs_f64() * 1e6 / self.requests() as f64
    }

    pub fn require_status(&self, expected: &[u16]) -> Result<()> {
        let seen = &self.responses_by_status;
        ensure!(
            !seen.is_empty() && seen.keys().all(|status| expected.contains(status)),
            "expected only statuses {expected:?}, but got {seen:?}"
        );
        Ok(())
    }
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// There must be at least one value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
