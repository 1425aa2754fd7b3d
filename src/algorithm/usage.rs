//! One caller's usage of one limit, whatever the algorithm, with any ban on top.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::concurrency::InFlight;
use super::fixed_window::FixedWindow;
use super::multi_period::PerPeriod;
use super::sliding_log::SlidingLog;
use super::sliding_window::SlidingWindow;
use super::{Algorithm, AlgorithmState, Check, LimitStatus, Quota, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage(State);

/// What is large or rare is boxed, so that it costs other keys nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum State {
    #[default]
    Unused,
    Bucket(Bucket),
    FixedWindow(PerPeriod<FixedWindow>),
    SlidingWindow(PerPeriod<SlidingWindow>),
    SlidingLog(Box<PerPeriod<SlidingLog>>),
    Slots(InFlight),
    Banned(Box<Ban>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Ban {
    since: Timestamp,
    /// The numbers that the refused request went by, and the room that it lacked.
    quota: Quota,
    need: u64,
    usage: Usage,
}

impl Ban {
    /// Whether the refused request would have fitted, with the usage as it now stands.
    fn would_now_fit(&self) -> bool {
        self.usage.state().is_none_or(|state| state.room(self.quota, self.since) >= self.need)
    }
}

impl Usage {
    /// Whether the check fits now, and what is left without it.
    pub fn peek(&self, check: &Check, now: Timestamp) -> LimitStatus {
        let (quota, need) = (check.quota, check.need());
        let mut status = self.current(check, now);
        if let Some(state) = self.state().filter(|_| status.remaining < need) {
            status.wait = Some(state.when_room_for(need, quota, now).since(now));
        }
        self.banned_until(check, now).map_or(status, |ends| status.banned_until(ends, now))
    }

    /// Whether [`Self::peek`] would give no wait, for less work.
    pub fn fits(&self, check: &Check, now: Timestamp) -> bool {
        self.room(check.quota, now) >= check.need() && self.banned_until(check, now).is_none()
    }

    /// As it would be without a ban.
    pub fn room(&self, quota: Quota, now: Timestamp) -> u64 {
        self.state().map_or(quota.capacity(), |state| state.room(quota, now))
    }

    /// Takes `units`, whether there is room or not.
    pub fn add(&mut self, units: u64, check: &Check, now: Timestamp) {
        self.change(check, now, |state| state.spend(units, check.quota, now));
    }

    /// The same, and gives the status after it.
    pub fn spend(&mut self, units: u64, check: &Check, now: Timestamp) -> LimitStatus {
        let quota = check.quota;
        self.add(units, check, now);
        let mut status = self.current(check, now);
        if let Some(state) = self.state().filter(|_| status.remaining < quota.queue()) {
            // Its turn comes when the queue ahead of it, and it, have drained.
            status.delay = state.when_room_for(quota.queue(), quota, now).since(now);
        }
        status
    }

    /// Gives back up to `units` of the charge whose status had the reset `mark`.
    ///
    /// Under a ban, that is dated to the ban's start, and lifts it if the refused request would
    /// then have had room. What has come back by itself since is no reason to.
    pub fn refund(
        &mut self,
        units: u64,
        mark: Timestamp,
        check: &Check,
        now: Timestamp,
    ) -> LimitStatus {
        let at = self.running_ban(check, now).map_or(now, |ban| ban.since);
        self.change(check, now, |state| state.refund(units, mark, check.quota, at));
        if mark > at && self.running_ban(check, now).is_some_and(Ban::would_now_fit) {
            self.lift_ban();
        }
        self.current(check, now)
    }

    /// For a check that does not fit. The status shows any ban that this starts.
    pub fn refuse(&mut self, check: &Check, now: Timestamp) -> LimitStatus {
        self.note_refusal(check, now);
        self.peek(check, now)
    }

    pub fn note_refusal(&mut self, check: &Check, now: Timestamp) {
        // This period gets a count of its own. Otherwise charges under the other period would change
        // the wait that was just reported.
        if self.is_borrowed(check) {
            self.add(0, check, now);
        }
        if check.ban.is_some() {
            self.ban(now, check, now);
        }
    }

    /// Whether the check goes by a count that was made under another period.
    pub fn is_borrowed(&self, check: &Check) -> bool {
        self.state().is_some_and(|state| state.is_borrowed(check.quota))
    }

    /// Becomes `new`, but keeps the counts of the periods that it knows nothing of.
    pub fn replace(&mut self, new: Self) {
        let mut old = std::mem::replace(self, new);
        match (self.beneath_ban(), std::mem::take(old.beneath_ban())) {
            (State::FixedWindow(new), State::FixedWindow(old)) => new.keep_others(old),
            (State::SlidingWindow(new), State::SlidingWindow(old)) => new.keep_others(old),
            (State::SlidingLog(new), State::SlidingLog(old)) => new.keep_others(*old),
            _ => {}
        }
    }

    /// When this can be dropped, having become the same as unused. `reset` is its latest status's.
    pub fn expires(&self, reset: Timestamp, check: &Check, now: Timestamp) -> Timestamp {
        let expires = self.state().map_or(reset, |state| state.expires(reset, check.quota, now));
        expires.max(self.banned_until(check, now).unwrap_or(now))
    }

    /// Usage that would have given `status` at the time `at`, or a stricter one.
    pub fn from_status(status: LimitStatus, check: &Check, at: Timestamp) -> Self {
        let used = check.quota.capacity().saturating_sub(status.remaining);
        let mut usage = Self::default();
        let reset = usage.spend(used, check, at).reset;
        if !matches!(usage.0, State::FixedWindow(_) | State::SlidingWindow(_)) {
            // Moving the charge until the resets agree restores fractions, and debts too.
            usage = Self::default();
            usage.spend(used, check, at + status.reset.since(reset) - reset.since(status.reset));
        }
        if let Some((wait, ban)) = status.wait.zip(check.ban) {
            usage.ban(at + wait - ban, check, at);
        }
        usage
    }

    /// For usage from [`Self::from_status`]: a fixed window may have begun under another calendar.
    pub fn keep_window_until(&mut self, end: Timestamp) {
        if let State::FixedWindow(windows) = &mut self.0 {
            windows.latest().keep_until(end);
        }
    }

    fn current(&self, check: &Check, now: Timestamp) -> LimitStatus {
        let (quota, full) = (check.quota, check.quota.capacity());
        let (remaining, reset) = self.state().map_or((full, now), |state| {
            (state.room(quota, now), state.when_room_for(full, quota, now))
        });
        LimitStatus { wait: None, delay: Duration::ZERO, remaining, reset }
    }

    /// Starts a ban, unless one is running.
    pub fn ban(&mut self, since: Timestamp, check: &Check, now: Timestamp) {
        if self.banned_until(check, now).is_none() {
            self.spend(0, check, now);
            let (quota, need, usage) = (check.quota, check.need(), std::mem::take(self));
            self.0 = State::Banned(Box::new(Ban { since, quota, need, usage }));
        }
    }

    /// The ban's length is the config's of today.
    fn running_ban(&self, check: &Check, now: Timestamp) -> Option<&Ban> {
        let State::Banned(ban) = &self.0 else { return None };
        (ban.since + check.ban? > now).then_some(ban)
    }

    fn banned_until(&self, check: &Check, now: Timestamp) -> Option<Timestamp> {
        Some(self.running_ban(check, now)?.since + check.ban?)
    }

    pub fn lift_ban(&mut self) {
        if let State::Banned(ban) = &mut self.0 {
            *self = std::mem::take(&mut ban.usage);
        }
    }

    fn beneath_ban(&mut self) -> &mut State {
        match &mut self.0 {
            State::Banned(ban) => ban.usage.beneath_ban(),
            state => state,
        }
    }

    fn state(&self) -> Option<&dyn AlgorithmState> {
        match &self.0 {
            State::Unused => None,
            State::Bucket(state) => Some(state),
            State::FixedWindow(state) => Some(state),
            State::SlidingWindow(state) => Some(state),
            State::SlidingLog(state) => Some(&**state),
            State::Slots(state) => Some(state),
            State::Banned(ban) => ban.usage.state(),
        }
    }

    fn change(
        &mut self,
        check: &Check,
        now: Timestamp,
        change: impl FnOnce(&mut dyn AlgorithmState),
    ) {
        if self.banned_until(check, now).is_none() {
            self.lift_ban();
        }
        match &mut self.0 {
            State::Unused => {
                self.0 = match check.quota.algorithm() {
                    Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                        State::Bucket(Bucket::default())
                    }
                    Algorithm::FixedWindow => State::FixedWindow(PerPeriod::new(check.quota)),
                    Algorithm::SlidingWindow => State::SlidingWindow(PerPeriod::new(check.quota)),
                    Algorithm::SlidingLog => {
                        State::SlidingLog(Box::new(PerPeriod::new(check.quota)))
                    }
                    Algorithm::Concurrency => State::Slots(InFlight::default()),
                };
                self.change(check, now, change);
            }
            State::Bucket(state) => change(state),
            State::FixedWindow(state) => change(state),
            State::SlidingWindow(state) => change(state),
            State::SlidingLog(state) => change(&mut **state),
            State::Slots(state) => change(state),
            State::Banned(ban) => ban.usage.change(check, now, change),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::{CallerKey, Rate};

    fn at(seconds: u64) -> Timestamp {
        Timestamp::from_micros((6000 + seconds) * 1_000_000)
    }

    /// Each allows two requests a minute, of 5 units each.
    fn checks() -> impl Iterator<Item = Check> {
        let rate = Rate::new(10, Duration::from_secs(60)).unwrap();
        let windows = Algorithm::RATES.map(|algorithm| Quota::window(algorithm, rate));
        let quotas = windows.into_iter().chain([Quota::token_bucket(rate, 10)]).flatten();
        let ban = Some(Duration::from_secs(3600));
        quotas.map(move |quota| Check {
            cost: 5,
            ban,
            ..Check::new("a", CallerKey([0; 12]), quota)
        })
    }

    /// Also gives the mark of the last charge.
    fn banned(mut usage: Usage, check: &Check, now: Timestamp) -> (Usage, Timestamp) {
        let [_, mark] = [(); 2].map(|()| usage.spend(5, check, now).reset);
        usage.ban(now, check, now);
        (usage, mark)
    }

    #[test]
    fn usage_takes_48_bytes() {
        assert_eq!(size_of::<Usage>(), 48);
    }

    #[test]
    fn refunds_lift_a_ban_once_they_add_up_to_room_however_late_they_come() {
        for check in checks() {
            let (mut usage, mark) = banned(Usage::default(), &check, at(0));
            usage.refund(4, mark, &check, at(500));
            assert!(usage.peek(&check, at(500)).wait.is_some(), "{check:?}");
            usage.refund(1, mark, &check, at(600));
            assert_eq!(usage.peek(&check, at(600)).wait, None, "{check:?}");
        }
    }

    #[test]
    fn a_ban_is_judged_by_the_request_that_began_it_and_not_by_the_one_refunded() {
        let rate = Rate::new(100, Duration::from_secs(30)).unwrap();
        for refused in checks() {
            let larger = Quota::window(refused.quota.algorithm(), rate);
            let larger = larger.or(Quota::token_bucket(rate, 100)).unwrap();
            for quota in [refused.quota, larger] {
                let (refunded, mut usage) =
                    (Check { quota, cost: 1, ..refused.clone() }, Usage::default());
                let mark = usage.spend(1, &refunded, at(0)).reset;
                usage.spend(9, &refused, at(0));
                usage.ban(at(0), &refused, at(0));
                usage.refund(1, mark, &refunded, at(500));
                assert!(usage.peek(&refused, at(500)).wait.is_some(), "{refunded:?}");
            }
        }
    }

    #[test]
    fn refunding_a_charge_that_had_no_part_in_a_ban_does_not_lift_it() {
        for check in checks() {
            let mut usage = Usage::default();
            let mark = usage.spend(5, &check, at(0)).reset;
            let (mut usage, _) = banned(usage, &check, at(200));
            usage.refund(5, mark, &check, at(500));
            assert!(usage.peek(&check, at(500)).wait.is_some(), "{check:?}");
        }
    }
}
