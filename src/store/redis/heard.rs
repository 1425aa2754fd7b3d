//! Redis's last answer for each key. It refuses repeats without a call, and is where an outage
//! carries on from.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::quality::FixedState;

use crate::algorithm::{Check, Key, Outcome, Timestamp, Usage};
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

fn question(check: &Check) -> u32 {
    FixedState::default().hash_one((check.quota, check.need(), check.ban)) as u32
}

#[derive(Debug, PartialEq, Eq)]
pub enum Recall {
    /// Redis has just refused this, and would do so again.
    Refused(Outcome),
    /// It may well refuse, but only Redis knows for how long.
    Doubtful,
    Nothing,
}

pub struct Heard(Table<Memo>);

impl Heard {
    pub fn new(max_keys: usize) -> Self {
        Self(Table::new(max_keys))
    }

    pub fn remember(&self, check: &Check, outcome: Outcome, redis_now: Timestamp, now: Timestamp) {
        // Slots come and go too fast for an answer about them to keep.
        if check.is_slot() {
            return;
        }
        let reset = now + outcome.reset.since(redis_now);
        self.0.lock([check.key()]).update(0, now, |memo| {
            *memo = Memo {
                at: now,
                until: now + outcome.wait.unwrap_or_default(),
                reset,
                redis_reset: outcome.reset,
                remaining: outcome.remaining,
                question: question(check),
                renewing: false,
            };
            (Worth::of(outcome, check, reset, now), ())
        });
    }

    pub fn recall(&self, check: &Check, now: Timestamp) -> Recall {
        let mut keys = self.0.lock([check.key()]);
        let Some(memo) = keys.get(0, now) else { return Recall::Nothing };
        let waiting = (memo.at..memo.until).contains(&now);
        if waiting && memo.question == question(check) && now < memo.at + REFUSAL_STANDS {
            let renews =
                now >= memo.at + RENEW_AFTER && !std::mem::replace(&mut memo.renewing, true);
            if !renews {
                let (wait, delay) = (Some(memo.until.since(now)), Duration::ZERO);
                return Recall::Refused(Outcome {
                    wait,
                    delay,
                    remaining: memo.remaining,
                    reset: memo.redis_reset,
                });
            }
        }
        let exhausted = memo.until == memo.at && memo.remaining < check.need();
        if waiting || exhausted { Recall::Doubtful } else { Recall::Nothing }
    }

    /// The last refusal may no longer hold.
    pub fn doubt(&self, check: &Check, now: Timestamp) {
        if let Some(memo) = self.0.lock([check.key()]).get(0, now) {
            memo.question = !question(check);
        }
    }

    pub fn knows(&self, check: &Check, now: Timestamp) -> bool {
        self.0.lock([check.key()]).get(0, now).is_some()
    }

    /// Usage that would have given the last answer.
    pub fn usage(&self, check: &Check, now: Timestamp) -> Option<Usage> {
        let Memo { at, until, reset, remaining, .. } = *self.0.lock([check.key()]).get(0, now)?;
        let wait = (until > at).then(|| until.since(at));
        Some(Usage::behind(Outcome { wait, delay: Duration::ZERO, remaining, reset }, check, at))
    }

    pub fn forget(&self, key: Key) {
        self.0.forget(key);
    }

    pub fn sweep(&self, now: Timestamp) -> Census {
        self.0.sweep(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::{Digest, Quota, Rate};

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(millis: u64) -> Timestamp {
        Timestamp::from_micros(1_000_000_000 + millis * 1000)
    }

    fn check(burst: u64, cost: u64) -> Check {
        let quota = Quota::token_bucket(Rate::new(1, MINUTE).unwrap(), burst).unwrap();
        Check { cost, ..Check::new("a", Digest([1; 12]), quota) }
    }

    /// Redis, whose clock is an hour ahead, refuses at time zero with a wait of 20 seconds.
    fn refused(check: &Check) -> Heard {
        let (heard, redis_now, wait) = (Heard::new(10), at(3_600_000), Duration::from_secs(20));
        let reset = redis_now + MINUTE * 3 + wait;
        let outcome = Outcome { wait: Some(wait), delay: Duration::ZERO, remaining: 1, reset };
        heard.remember(check, outcome, redis_now, at(0));
        heard
    }

    #[test]
    fn a_refusal_is_repeated_for_a_second_while_one_request_renews_it() {
        let heard = refused(&check(5, 2));
        let wait = |now| match heard.recall(&check(5, 2), at(now)) {
            Recall::Refused(outcome) => outcome.wait.map(|wait| wait.as_millis()),
            _ => None,
        };
        assert_eq!([500, 950, 950, 1000].map(wait), [Some(19_500), None, Some(19_050), None]);
    }

    #[test]
    fn a_refusal_is_not_repeated_for_a_cheaper_request_or_other_numbers() {
        let heard = refused(&check(5, 2));
        assert_eq!(heard.recall(&check(5, 1), at(1)), Recall::Doubtful);
        assert_eq!(heard.recall(&check(9, 2), at(1)), Recall::Doubtful);
    }

    #[test]
    fn an_outage_carries_on_to_the_microsecond() {
        let check = check(5, 2);
        let outcome = refused(&check).usage(&check, at(5000)).unwrap().peek(&check, at(5000));
        assert_eq!((outcome.remaining, outcome.wait), (1, Some(Duration::from_secs(15))));
    }
}
