//! What a client's connection is doing, and how long it may go on doing it.
//!
//! Requests only note the time here. One timer per connection looks in now and then, which is far
//! cheaper than arming a timer for each phase of each request.

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::Timeouts;

pub struct Activity(Mutex<State>);

#[derive(Clone, Copy)]
struct State {
    requests: u32,
    /// Responses that are waiting for the client to read on.
    unread: u32,
    awaiting_head: bool,
    since: Instant,
}

impl State {
    fn deadline(self, timeouts: &Timeouts) -> Option<Instant> {
        let allowed = match self {
            Self { requests: 0, awaiting_head: true, .. } => timeouts.header,
            Self { requests: 0, .. } => timeouts.idle,
            // Waits on the upstream have their own timeouts.
            Self { unread: 0, .. } => return None,
            _ => timeouts.stall,
        };
        Some(self.since + allowed)
    }
}

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new(State {
            requests: 0,
            unread: 0,
            awaiting_head: true,
            since: Instant::now(),
        }))
    }

    pub fn bytes_arrived(&self) {
        let mut state = self.0.lock();
        if state.requests == 0 && !state.awaiting_head {
            (state.awaiting_head, state.since) = (true, Instant::now());
        }
    }

    pub fn request_began(&self) {
        let mut state = self.0.lock();
        (state.requests, state.awaiting_head) = (state.requests + 1, false);
    }

    pub fn request_ended(&self) {
        let mut state = self.0.lock();
        state.requests -= 1;
        if state.requests == 0 {
            state.since = Instant::now();
        }
    }

    pub fn frame_offered(&self) {
        let mut state = self.0.lock();
        (state.unread, state.since) = (state.unread + 1, Instant::now());
    }

    pub fn frame_taken(&self) {
        self.0.lock().unread -= 1;
    }

    /// Returns when the connection has overstayed.
    pub async fn overdue(&self, timeouts: impl Fn() -> Timeouts) {
        loop {
            let (now, timeouts) = (Instant::now(), timeouts());
            // No deadline that is set while we sleep can fall before this.
            let look_again = now + timeouts.header.min(timeouts.idle).min(timeouts.stall);
            let deadline = self.0.lock().deadline(&timeouts).unwrap_or(look_again);
            if deadline <= now {
                return;
            }
            sleep_until(deadline.min(look_again)).await;
        }
    }
}
