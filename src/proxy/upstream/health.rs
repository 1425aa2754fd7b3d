//! What is known of whether one upstream address works.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long an address is passed over. If it fails requests, that doubles with each failed trial.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// These count failures in a row.
const MAX_FAILURES: u32 = 3;
const MAX_FAILED_CHECKS: u32 = 2;
/// Without further requests, what the last ones showed is reported for so long.
const REPORTED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Health {
    /// Outside the lock, so that a request which goes well only has to read.
    failures: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Set if the last attempt to connect failed.
    unreachable_until: Option<Instant>,
    pause: Option<Pause>,
    unanswered: u32,
    last_failure: Option<Instant>,
    failed_checks: u32,
}

#[derive(Clone, Copy)]
struct Pause {
    length: Duration,
    until: Instant,
    /// One request has been let through to find out whether the address is back.
    is_on_trial: bool,
}

impl Pause {
    fn new(length: Duration, now: Instant) -> Self {
        Self { length, until: now + length, is_on_trial: false }
    }
}

impl Health {
    pub fn is_worth_trying(&self, now: Instant) -> bool {
        let State { unreachable_until, pause, failed_checks, .. } = *self.state.lock();
        unreachable_until.max(pause.map(|pause| pause.until)).is_none_or(|until| until <= now)
            && failed_checks < MAX_FAILED_CHECKS
    }

    /// Whether nothing at all speaks against it.
    pub fn is_sound(&self) -> bool {
        let state = self.state.lock();
        self.failures.load(Relaxed) + state.failed_checks == 0 && state.unreachable_until.is_none()
    }

    pub fn is_paused(&self) -> bool {
        self.state.lock().pause.is_some()
    }

    /// One request finds out whether the address can be reached again, while the others keep away.
    pub fn connecting(&self, at_most_until: Instant) {
        if let Some(until) = &mut self.state.lock().unreachable_until {
            *until = at_most_until;
        }
    }

    /// Returns whether it had been reachable before.
    pub fn set_reachable(&self, is_reachable: bool, now: Instant) -> bool {
        let until = (!is_reachable).then(|| now + FIRST_PAUSE);
        std::mem::replace(&mut self.state.lock().unreachable_until, until).is_none()
    }

    /// The first request after a pause is its trial, and the others keep away meanwhile.
    pub fn sending(&self, now: Instant) {
        if self.failures.load(Relaxed) > 0
            && let Some(pause) = self.state.lock().pause.as_mut().filter(|pause| pause.until <= now)
        {
            *pause = Pause { is_on_trial: true, ..Pause::new(pause.length, now) };
        }
    }

    /// Returns whether that ends a pause.
    pub fn succeeded(&self) -> bool {
        if self.failures.load(Relaxed) == 0 {
            return false;
        }
        let state = &mut *self.state.lock();
        self.failures.store(0, Relaxed);
        state.unanswered = 0;
        state.pause.take().is_some()
    }

    /// Returns whether that begins a pause.
    pub fn failed(&self, is_unanswered: bool, may_pause: bool, now: Instant) -> bool {
        let state = &mut *self.state.lock();
        let failures = self.failures.load(Relaxed).saturating_add(1);
        self.failures.store(failures, Relaxed);
        state.unanswered = if is_unanswered { state.unanswered.saturating_add(1) } else { 0 };
        state.last_failure = Some(now);

        let begins = state.pause.is_none() && failures >= MAX_FAILURES && may_pause;
        state.pause = match state.pause {
            Some(Pause { is_on_trial: true, length, .. }) => {
                Some(Pause::new(LONGEST_PAUSE.min(length * 2), now))
            }
            pause => pause.or(begins.then(|| Pause::new(FIRST_PAUSE, now))),
        };
        begins
    }

    /// Returns whether that changes the verdict.
    pub fn checked(&self, has_passed: bool) -> bool {
        let failed = &mut self.state.lock().failed_checks;
        let was_failing = *failed >= MAX_FAILED_CHECKS;
        *failed = if has_passed { 0 } else { failed.saturating_add(1) };
        was_failing != (*failed >= MAX_FAILED_CHECKS)
    }

    pub fn problem(&self, now: Instant) -> Option<&'static str> {
        match *self.state.lock() {
            State { unreachable_until: Some(_), .. } => Some("cannot be reached"),
            State { failed_checks: MAX_FAILED_CHECKS.., .. } => Some("fails its health check"),
            State { last_failure: Some(at), .. } if now > at + REPORTED_FOR => None,
            State { unanswered: MAX_FAILURES.., .. } => Some("does not answer"),
            State { pause: Some(_), .. } => Some("fails requests that others serve"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_with_each_failed_trial_and_a_success_ends_it() {
        let (health, mut now) = (Health::default(), Instant::now());
        assert_eq!([(); 4].map(|()| health.failed(false, true, now)), [false, false, true, false]);
        for seconds in [5, 10, 20, 40, 60, 60] {
            now += Duration::from_secs(seconds);
            assert!(
                !health.is_worth_trying(now - Duration::from_millis(1))
                    && health.is_worth_trying(now)
            );
            health.sending(now);
            assert!(!health.is_worth_trying(now));
            health.failed(false, true, now);
        }
        assert!(health.succeeded() && health.is_sound() && health.is_worth_trying(now));
    }
}
