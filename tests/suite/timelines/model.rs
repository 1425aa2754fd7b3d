//! Limits as their definitions read, with no thought for speed.
//!
//! The model knows only how much room there is at a given time. It finds waits by searching, so
//! agreeing with it means that a wait is exact. It keeps only admissions, so agreeing with it means
//! that a refusal spends nothing.

use std::collections::HashMap;
use std::time::Duration;

use tidegate::algorithm::{Check, Key, Outcome, Quota, Timestamp, micros};

const CENTURY: Duration = Duration::from_secs(36_500 * 86_400);

#[derive(Default)]
pub struct Model {
    admitted: HashMap<Key, Vec<(Timestamp, u64)>>,
}

impl Model {
    pub fn charge(&mut self, checks: &[Check<'_>], now: Timestamp) -> Vec<Outcome> {
        let wait = |check: &Check<'_>| self.when_room_for(check.cost, check, now).since(now);
        let waits: Vec<_> = checks.iter().map(wait).collect();
        if waits.iter().all(Duration::is_zero) {
            for check in checks.iter().filter(|check| check.cost > 0) {
                let history = self.admitted.entry(check.key()).or_default();
                history.push((latest(history, now), check.cost));
            }
        }
        let outcome = |(check, wait): (&Check<'_>, Duration)| Outcome {
            wait: (!wait.is_zero()).then_some(wait),
            remaining: room(self.history(check), check.quota, now),
            reset: self.when_room_for(check.quota.capacity(), check, now),
        };
        checks.iter().zip(waits).map(outcome).collect()
    }

    fn history(&self, check: &Check<'_>) -> &[(Timestamp, u64)] {
        self.admitted.get(&check.key()).map_or(&[], Vec::as_slice)
    }

    fn when_room_for(&self, units: u64, check: &Check<'_>, now: Timestamp) -> Timestamp {
        let history = self.history(check);
        let (mut early, mut late) = (now.as_micros(), (latest(history, now) + CENTURY).as_micros());
        while early < late {
            let middle = early.midpoint(late);
            if room(history, check.quota, Timestamp::from_micros(middle)) >= units {
                late = middle;
            } else {
                early = middle + 1;
            }
        }
        Timestamp::from_micros(late)
    }
}

/// For a key, time stands still while the clock is behind its last admission.
fn latest(history: &[(Timestamp, u64)], now: Timestamp) -> Timestamp {
    history.last().map_or(now, |&(last, _)| last.max(now))
}

fn room(history: &[(Timestamp, u64)], quota: Quota, now: Timestamp) -> u64 {
    // In units of 1/period of a token, a microsecond adds `count`.
    let token = u128::from(quota.rate().period_micros());
    let full = u128::from(quota.capacity()) * token;
    let (mut level, mut then) = (full, Timestamp::EPOCH);
    for &(at, cost) in history.iter().chain([&(latest(history, now), 0)]) {
        let inflow = u128::from(micros(at.since(then))) * u128::from(quota.rate().count());
        (level, then) = ((level + inflow).min(full) - u128::from(cost) * token, at);
    }
    (level / token) as u64
}
