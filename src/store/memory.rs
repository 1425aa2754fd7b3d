//! Counts kept in this process.

use smallvec::SmallVec;

use super::table::{Census, Table, Worth};
use crate::algorithm::{Answer, Answers, Bucket, Check, Outcome, Timestamp};

pub struct Memory {
    table: Table<Bucket>,
}

impl Memory {
    pub fn new(max_keys: usize) -> Self {
        Self { table: Table::new(max_keys) }
    }

    pub fn charge(&self, checks: &[Check<'_>], now: Timestamp) -> Answers {
        let mut keys = self.table.lock(checks.iter().map(Check::key));
        let peek = |(nth, check): (usize, &Check<'_>)| match keys.get(nth, now) {
            Some(bucket) => bucket.peek(check.quota, check.cost, now),
            None => Bucket::default().peek(check.quota, check.cost, now),
        };
        let mut outcomes: SmallVec<[Outcome; 4]> = checks.iter().enumerate().map(peek).collect();

        let admitted = outcomes.iter().all(|outcome| outcome.wait.is_none());
        for (nth, (check, outcome)) in checks.iter().zip(&mut outcomes).enumerate() {
            if admitted && check.cost > 0 {
                *outcome = keys.update(nth, now, |bucket| {
                    let outcome = bucket.spend(check.quota, check.cost, now);
                    (Worth::of(outcome, check.quota, now), outcome)
                });
            } else if outcome.wait.is_some() {
                keys.rank(nth, Worth::of(*outcome, check.quota, now));
            }
        }
        outcomes.into_iter().map(Answer::Counted).collect()
    }

    /// Takes on usage that was counted elsewhere, unless what is counted here is more.
    pub(super) fn adopt(&self, check: &Check<'_>, elsewhere: Bucket, now: Timestamp) {
        let reset = |bucket: &Bucket| bucket.peek(check.quota, 0, now).reset;
        self.table.lock([check.key()]).update(0, now, |bucket| {
            if reset(&elsewhere) > reset(bucket) {
                *bucket = elsewhere;
            }
            (Worth::of(bucket.peek(check.quota, 0, now), check.quota, now), ())
        });
    }

    pub fn sweep(&self, now: Timestamp) -> Census {
        self.table.sweep(now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use sha2::{Digest as _, Sha256};

    use super::*;
    use crate::algorithm::{Counter, OnFailure, Quota, Rate};

    struct Limit(Counter, Quota);

    impl Limit {
        fn new(name: &str, burst: u64, seconds_per_token: u64) -> Self {
            let rate = Rate::new(1, Duration::from_secs(seconds_per_token)).unwrap();
            Self(Counter::new(name), Quota::new(rate, burst).unwrap())
        }

        fn admits(&self, memory: &Memory, caller: u64, now: u64) -> bool {
            let check = Check {
                counter: &self.0,
                caller: Sha256::new_with_prefix(caller.to_le_bytes()).into(),
                quota: self.1,
                cost: 1,
                on_failure: OnFailure::Local,
            };
            let answers = memory.charge(&[check], Timestamp::from_micros(now));
            answers[0].outcome().unwrap().wait.is_none()
        }
    }

    fn live_keys(memory: &Memory, now: u64) -> usize {
        memory.sweep(Timestamp::from_micros(now)).values().sum()
    }

    #[test]
    fn a_flood_on_a_slow_limit_does_not_free_a_silent_caller_of_a_fast_one() {
        let memory = Memory::new(10_000);
        let (fast, slow) = (Limit::new("fast", 2, 10), Limit::new("slow", 100, 86_400));
        assert!(fast.admits(&memory, 0, 0) && fast.admits(&memory, 0, 0));
        assert!((1..=200_000).all(|caller| slow.admits(&memory, caller, caller)));
        assert!(!fast.admits(&memory, 0, 200_000));
        assert!((9_000..=10_000).contains(&live_keys(&memory, 200_000)));
    }

    #[test]
    fn a_refused_caller_outlasts_a_flood_of_keys_that_are_just_as_empty() {
        let (memory, limit) = (Memory::new(100), Limit::new("once", 1, 3600));
        assert!(limit.admits(&memory, 0, 0) && !limit.admits(&memory, 0, 1));
        assert!((1..5_000).all(|caller| limit.admits(&memory, caller, caller)));
        assert!(!limit.admits(&memory, 0, 5_000));
    }

    #[test]
    fn nothing_is_evicted_below_the_bound() {
        let (memory, limit) = (Memory::new(10_000), Limit::new("once", 1, 3600));
        assert!((0..10_000).all(|caller| limit.admits(&memory, caller, 0)));
        assert!((0..10_000).all(|caller| !limit.admits(&memory, caller, 0)));
    }

    #[test]
    fn a_key_is_forgotten_once_it_has_recovered() {
        let (memory, limit) = (Memory::new(10), Limit::new("slow", 5, 1));
        assert!(limit.admits(&memory, 0, 0));
        assert_eq!(live_keys(&memory, 999_999), 1);
        assert_eq!(live_keys(&memory, 1_000_000), 0);
    }
}
