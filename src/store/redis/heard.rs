//! Redis's last answer for each key. It refuses repeats without a call, and is where an outage
//! carries on from.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::quality::FixedState;

use crate::algorithm::{Answer, Answers, Bucket, Check, Outcome, Timestamp};
use crate::store::table::{Census, Table, Worth};

/// How long a refusal is repeated, and so how late a reset in Redis can be noticed.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);
/// One request asks again just before that, so that a flood does not all arrive at Redis at once.
const RENEW_AFTER: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, Default)]
struct Memo {
    /// When the answer arrived, by our clock. Counting from here errs on the strict side.
    at: Timestamp,
    /// When the wait is over, by our clock; `at` if there was none.
    until: Timestamp,
    /// When the limit is replenished, by our clock and by Redis's.
    reset: Timestamp,
    redis_reset: Timestamp,
    remaining: u64,
    /// Stands for the quota and the cost: a refusal says nothing about any others.
    question: u32,
    renewing: bool,
}

impl Memo {
    fn refusal(&mut self, check: &Check<'_>, now: Timestamp) -> Option<Outcome> {
        let stands = (self.at..self.until.min(self.at + REFUSAL_STANDS)).contains(&now);
        if !stands || self.question != question(check) {
            return None;
        }
        if now >= self.at + RENEW_AFTER && !std::mem::replace(&mut self.renewing, true) {
            return None;
        }
        let wait = Some(self.until.since(now));
        Some(Outcome { wait, remaining: self.remaining, reset: self.redis_reset })
    }
}

fn question(check: &Check<'_>) -> u32 {
    FixedState::default().hash_one((check.quota, check.cost)) as u32
}

pub struct Heard(Table<Memo>);

impl Heard {
    pub fn new(max_keys: usize) -> Self {
        Self(Table::new(max_keys))
    }

    pub fn remember(
        &self,
        checks: &[Check<'_>],
        outcomes: &[Outcome],
        redis_now: Timestamp,
        now: Timestamp,
    ) {
        let mut keys = self.0.lock(checks.iter().map(Check::key));
        for (nth, (check, &outcome)) in checks.iter().zip(outcomes).enumerate() {
            let reset = now + outcome.reset.since(redis_now);
            if reset == now && keys.get(nth, now).is_none() {
                continue;
            }
            keys.update(nth, now, |memo| {
                *memo = Memo {
                    at: now,
                    until: now + outcome.wait.unwrap_or_default(),
                    reset,
                    redis_reset: outcome.reset,
                    remaining: outcome.remaining,
                    question: question(check),
                    renewing: false,
                };
                (Worth::of(Outcome { reset, ..outcome }, check.quota, now), ())
            });
        }
    }

    /// The answers to `checks`, if Redis has just refused one of them and would do so again.
    pub fn repeat_refusal(&self, checks: &[Check<'_>], now: Timestamp) -> Option<Answers> {
        let mut keys = self.0.lock(checks.iter().map(Check::key));
        let mut answers = Answers::new();
        let mut unknown_wait = false;
        for (nth, check) in checks.iter().enumerate() {
            let Some(memo) = keys.get(nth, now) else {
                answers.push(Answer::Skipped);
                continue;
            };
            let refusal = memo.refusal(check, now);
            // This limit has just run out, or is due for renewal, and its wait may be the longest.
            unknown_wait |= refusal.is_none()
                && memo.remaining < check.cost
                && (memo.until == memo.at || memo.until > now);
            answers.push(refusal.map_or(Answer::Skipped, Answer::Counted));
        }
        let refused = answers.iter().any(|answer| answer.outcome().is_some());
        (refused && !unknown_wait).then_some(answers)
    }

    /// Usage that would have given the last answer.
    pub fn usage(&self, check: &Check<'_>, now: Timestamp) -> Option<Bucket> {
        let memo = *self.0.lock([check.key()]).get(0, now)?;
        let used = check.quota.capacity().saturating_sub(memo.remaining);
        let spent_at = |at| {
            let mut bucket = Bucket::default();
            let reset = bucket.spend(check.quota, used, at).reset;
            (bucket, reset)
        };
        // `remaining` was rounded down. Backdating to match the reset restores the fraction.
        let (_, reset) = spent_at(memo.at);
        Some(spent_at(memo.at - reset.since(memo.reset)).0)
    }

    pub fn sweep(&self, now: Timestamp) -> Census {
        self.0.sweep(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::{Counter, Digest, OnFailure, Quota, Rate};

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(millis: u64) -> Timestamp {
        Timestamp::from_micros(1_000_000_000 + millis * 1000)
    }

    fn check(counter: &Counter, burst: u64, cost: u64) -> Check<'_> {
        let quota = Quota::new(Rate::new(1, MINUTE).unwrap(), burst).unwrap();
        Check { counter, caller: Digest([1; 12]), quota, cost, on_failure: OnFailure::Local }
    }

    /// Redis, whose clock is an hour ahead, refuses at time zero with a wait of 20 seconds.
    fn refused(check: &Check<'_>) -> Heard {
        let (heard, redis_now, wait) = (Heard::new(10), at(3_600_000), Duration::from_secs(20));
        let outcome =
            Outcome { wait: Some(wait), remaining: 1, reset: redis_now + MINUTE * 3 + wait };
        heard.remember(&[*check], &[outcome], redis_now, at(0));
        heard
    }

    #[test]
    fn a_refusal_is_repeated_for_a_second_while_one_request_renews_it() {
        let counter = Counter::new("a");
        let check = check(&counter, 5, 2);
        let heard = refused(&check);
        let wait =
            |now| Some(heard.repeat_refusal(&[check], at(now))?[0].outcome()?.wait?.as_millis());
        assert_eq!([500, 950, 950, 1000].map(wait), [Some(19_500), None, Some(19_050), None]);
    }

    #[test]
    fn a_refusal_says_nothing_about_a_cheaper_request_or_other_numbers() {
        let counter = Counter::new("a");
        let heard = refused(&check(&counter, 5, 2));
        assert_eq!(heard.repeat_refusal(&[check(&counter, 5, 1)], at(1)), None);
        assert_eq!(heard.repeat_refusal(&[check(&counter, 9, 2)], at(1)), None);
    }

    #[test]
    fn an_outage_carries_on_to_the_microsecond() {
        let counter = Counter::new("a");
        let check = check(&counter, 5, 2);
        let usage = refused(&check).usage(&check, at(5000)).unwrap();
        let outcome = usage.peek(check.quota, check.cost, at(5000));
        assert_eq!((outcome.remaining, outcome.wait), (1, Some(Duration::from_secs(15))));
    }
}
