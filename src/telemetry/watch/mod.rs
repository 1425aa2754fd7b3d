//! Who is calling and who is being refused, over the last minutes, in bounded memory.
//!
//! Each worker notes requests in a lane of its own. Once a second the lanes are emptied into the
//! history, so a request never waits for a reader.

mod history;
mod lane;
mod ranking;

use parking_lot::Mutex;

use self::history::History;
use self::lane::Lane;
pub use self::ranking::{Ranking, rank};
use super::{ByFinding, Decision};
use crate::algorithm::Timestamp;
use crate::policy::Caller;

/// How many callers are ranked for each limit.
pub const RANKED: usize = 20;
pub const MINUTES: usize = 5;
/// Refusals are kept by caller and limit, so that one caller cannot crowd out the rest.
const MAX_REFUSED: usize = 500;

type CounterId = [u8; 8];
type Counts = ByFinding<u64>;

pub struct Watch {
    lanes: Box<[Mutex<Lane>]>,
    history: Mutex<History>,
}

pub struct Activity {
    /// Requests a second.
    pub rates: ByFinding<f64>,
    pub heaviest: Ranking,
    pub most_refused: Ranking,
}

impl Activity {
    pub fn is_idle(&self) -> bool {
        self.heaviest.is_empty() && self.rates == ByFinding::default()
    }
}

pub struct Refused {
    pub counter: CounterId,
    pub caller: Caller,
    pub count: u64,
    pub last: Timestamp,
}

impl Watch {
    pub fn new(workers: usize) -> Self {
        Self { lanes: (0..workers).map(|_| Mutex::default()).collect(), history: Mutex::default() }
    }

    pub fn note(&self, worker: usize, decision: &Decision<'_, '_>) {
        let mut lane = self.lanes[worker].lock();
        for (limit, caller, finding) in decision.findings() {
            lane.note(limit, caller, finding);
        }
    }

    /// To be called about once a second, and before reading.
    pub fn collect(&self, now: Timestamp) {
        let mut history = self.history.lock();
        history.advance_to(now);
        for lane in &self.lanes {
            let lane = std::mem::take(&mut *lane.lock());
            history.absorb(lane, now);
        }
        history.trim_refusals(now);
    }

    pub fn activity(&self, counter: CounterId) -> Activity {
        self.history.lock().activity(counter)
    }

    pub fn refusals(&self) -> Vec<Refused> {
        self.history.lock().refusals()
    }
}
