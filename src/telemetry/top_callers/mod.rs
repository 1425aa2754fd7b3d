//! Who is calling and who is being refused, over the last minutes, in bounded memory.
//!
//! Each worker notes requests in a buffer of its own. Once a second the buffers are emptied into the
//! history, so a request never waits for a reader.

mod counts;
mod history;
mod ranking;
mod worker_buffer;

use parking_lot::Mutex;

use self::counts::{Counts, LimitHash, MAX_REFUSED};
pub use self::counts::{MINUTES, RANKED, Refused};
pub use self::history::LimitTraffic;
use self::history::RecentTraffic;
pub use self::ranking::{Ranking, rank};
use self::worker_buffer::WorkerBuffer;
use super::limit_result::limit_results;
use crate::algorithm::Timestamp;
use crate::limiter::Decision;

pub struct TopCallers {
    buffers: Box<[Mutex<WorkerBuffer>]>,
    history: Mutex<RecentTraffic>,
}

impl TopCallers {
    pub fn new(workers: usize) -> Self {
        Self {
            buffers: (0..workers).map(|_| Mutex::default()).collect(),
            history: Mutex::default(),
        }
    }

    pub fn note(&self, worker: usize, decision: &Decision<'_>) {
        let mut buffer = self.buffers[worker].lock();
        for (limit, caller, result) in limit_results(decision) {
            buffer.note(limit, caller, result);
        }
    }

    /// To be called about once a second, and before reading.
    pub fn collect(&self, now: Timestamp) {
        let mut history = self.history.lock();
        history.advance_to(now);
        for buffer in &self.buffers {
            let buffer = std::mem::take(&mut *buffer.lock());
            history.absorb(buffer, now);
        }
        history.trim_refusals(now);
    }

    pub fn activity(&self, limit: LimitHash) -> LimitTraffic {
        self.history.lock().activity(limit)
    }

    pub fn refusals(&self) -> Vec<Refused> {
        self.history.lock().refusals()
    }
}
