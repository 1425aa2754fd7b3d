//! What a client's connection is doing, and how long it may go on doing it.
//!
//! Requests only note the time here. One timer per connection looks in now and then, which is far
//! cheaper than arming a timer for each phase of each request.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::proxy::Timeouts;

/// A connection on which the client has given up this many requests more than it has waited for
/// is an HTTP/2 reset flood.
const MAX_ABANDONED: u32 = 1000;

/// Only its worker's thread uses this, but hyper and tokio need it to be `Sync`. The fields are
/// atomics because one lock around them would be taken several times for every request.
pub struct IdleTracker {
    requests: AtomicU32,
    /// A response is waiting for the client to read on.
    unread: AtomicBool,
    /// Bytes have come on an idle connection, and have yet to make a request.
    has_untimed_head: AtomicBool,
    awaiting_head: AtomicBool,
    /// Some of a response may have yet to be written.
    answering: AtomicBool,
    /// On HTTP/2, bytes arrive that are no request's, such as pings.
    multiplexed: AtomicBool,
    abandoned: AtomicU32,
    since: Mutex<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeoutKind {
    Head,
    Idle,
    Unread,
}

impl IdleTracker {
    pub fn of_connection(accepted: Instant) -> Self {
        Self {
            requests: 0.into(),
            unread: false.into(),
            has_untimed_head: false.into(),
            awaiting_head: true.into(),
            answering: false.into(),
            multiplexed: false.into(),
            abandoned: 0.into(),
            since: accepted.into(),
        }
    }

    pub fn of_stream() -> Self {
        let activity = Self::of_connection(Instant::now());
        activity.request_began(true);
        activity
    }

    pub fn bytes_arrived(&self) {
        if !self.is_busy() && !self.awaiting_head.load(Relaxed) && !self.multiplexed.load(Relaxed) {
            self.has_untimed_head.store(true, Relaxed);
        }
    }

    /// For when all that has arrived is parsed. Most heads are whole by then, and need no timing.
    pub fn time_partial_head(&self) {
        if self.has_untimed_head.load(Relaxed) {
            self.start_head_timer();
        }
    }

    /// From now, the client has as long as it may take to send a head.
    pub fn start_head_timer(&self) {
        self.has_untimed_head.store(false, Relaxed);
        self.awaiting_head.store(true, Relaxed);
        *self.since.lock() = Instant::now();
    }

    pub fn request_began(&self, multiplexed: bool) {
        add(&self.requests, 1);
        self.has_untimed_head.store(false, Relaxed);
        self.awaiting_head.store(false, Relaxed);
        self.answering.store(true, Relaxed);
        self.multiplexed.store(multiplexed, Relaxed);
    }

    pub fn upload_began(&self) {
        add(&self.requests, 1);
    }

    pub fn note_outcome(&self, answered: bool) {
        add(&self.abandoned, if answered { -1 } else { 1 });
    }

    /// A request, or an upload.
    pub fn ended(&self) {
        add(&self.requests, -1);
        if !self.is_busy() {
            *self.since.lock() = Instant::now();
        }
    }

    pub fn all_written(&self) {
        // HTTP/2 may have more in its streams' queues.
        self.answering.store(self.is_busy() || self.multiplexed.load(Relaxed), Relaxed);
    }

    pub fn no_response_pending(&self) -> bool {
        !self.answering.load(Relaxed)
    }

    pub fn frame_offered(&self) {
        self.unread.store(true, Relaxed);
        *self.since.lock() = Instant::now();
    }

    pub fn frame_taken(&self) {
        self.unread.store(false, Relaxed);
    }

    pub fn is_reset_flood(&self) -> bool {
        self.abandoned.load(Relaxed) > MAX_ABANDONED
    }

    fn is_busy(&self) -> bool {
        self.requests.load(Relaxed) > 0
    }

    fn deadline(&self, timeouts: &Timeouts) -> Option<(Instant, TimeoutKind)> {
        let (allowed, overdue) = match self.is_busy() {
            false if self.awaiting_head.load(Relaxed) => (timeouts.header, TimeoutKind::Head),
            false => (timeouts.idle, TimeoutKind::Idle),
            true if self.unread.load(Relaxed) => (timeouts.stall, TimeoutKind::Unread),
            // Waits on the upstream have their own timeouts.
            true => return None,
        };
        Some((*self.since.lock() + allowed, overdue))
    }

    /// Returns when the connection has overstayed. While a request waits on the upstream, this runs
    /// `look_in` now and then.
    pub async fn overdue<F: Future>(
        &self,
        timeouts: impl Fn() -> Timeouts,
        look_in: impl Fn() -> F,
    ) -> TimeoutKind {
        loop {
            let (now, timeouts) = (Instant::now(), timeouts());
            // No deadline that is set while we sleep can fall before this.
            let look_again = now + timeouts.header.min(timeouts.idle).min(timeouts.stall);
            match self.deadline(&timeouts) {
                Some((deadline, overdue)) if deadline <= now => return overdue,
                Some((deadline, _)) => sleep_until(deadline.min(look_again)).await,
                None => {
                    sleep_until(look_again).await;
                    look_in().await;
                }
            }
        }
    }
}

/// Stops at zero. With one thread, it need not pay for `fetch_add`.
fn add(count: &AtomicU32, change: i32) {
    count.store(count.load(Relaxed).saturating_add_signed(change), Relaxed);
}
