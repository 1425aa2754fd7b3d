//! What a caller would have needed so as never to be refused.
//!
//! A log may come from a pipe and be read only once, so every rate on a ladder is tried at the same
//! time. For each, the deepest that a bottomless bucket is drawn down is the burst that it needs.

use std::time::Duration;

use crate::algorithm::{Timestamp, micros};

const RUNGS: usize = 28;

/// Counts of 1, 2, 3, 5, 10, 20 and so on, per period.
pub struct Ladder {
    /// Nanoseconds for each unit, rounded up so that a need is never understated.
    intervals: [u64; RUNGS],
}

impl Ladder {
    pub fn new(period: Duration) -> Self {
        Self {
            intervals: std::array::from_fn(|rung| {
                (micros(period) * 1000).div_ceil(Self::count(rung))
            }),
        }
    }

    pub fn count(rung: usize) -> u64 {
        [1, 2, 3, 5][rung % 4] * 10u64.pow(rung as u32 / 4)
    }

    pub fn rungs() -> std::ops::Range<usize> {
        0..RUNGS
    }
}

/// Many callers come just once, and need no ladder.
pub enum Demand {
    Once { at: Timestamp, charged: u64, cost: u64 },
    Repeated(Box<Levels>),
}

pub struct Levels {
    at: Timestamp,
    last_cost: u64,
    most_charged: u64,
    /// Rungs from here on had refilled before the last request, and hold just its cost. Leaving
    /// them unwritten spares most of the work.
    behind: usize,
    rungs: [Rung; RUNGS],
}

/// In nanoseconds of refill.
#[derive(Clone, Copy, Default)]
struct Rung {
    level: u64,
    deepest: u64,
}

impl Demand {
    /// A request needed room for `charged`, and in the end cost `cost`.
    pub fn add(&mut self, ladder: &Ladder, now: Timestamp, charged: u64, cost: u64) {
        if let Self::Once { at, charged: most_charged, cost: last_cost } = *self {
            let (behind, rungs) = Default::default();
            *self = Self::Repeated(Box::new(Levels { at, last_cost, most_charged, behind, rungs }));
        }
        let Self::Repeated(levels) = self else { return };
        let elapsed = micros(now.since(levels.at)).saturating_mul(1000);
        let mut behind = 0;
        for (rung, interval) in levels.rungs.iter_mut().zip(&ladder.intervals) {
            let written = behind < levels.behind;
            let level =
                if written { rung.level } else { interval.saturating_mul(levels.last_cost) };
            let before = level.saturating_sub(elapsed);
            if before == 0 {
                break;
            }
            rung.deepest =
                before.saturating_add(interval.saturating_mul(charged)).max(rung.deepest);
            rung.level = before.saturating_add(interval.saturating_mul(cost));
            behind += 1;
        }

        levels.at = now;
        levels.last_cost = cost;
        levels.behind = behind;
        levels.most_charged = levels.most_charged.max(charged);
    }

    pub fn burst(&self, ladder: &Ladder, rung: usize) -> u64 {
        match self {
            Self::Once { charged, .. } => *charged,
            Self::Repeated(levels) => match levels.rungs[rung].deepest {
                u64::MAX => u64::MAX,
                deepest => deepest.div_ceil(ladder.intervals[rung]).max(levels.most_charged),
            },
        }
    }
}
