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

/// For each rung, in nanoseconds of refill.
pub struct Levels {
    at: Timestamp,
    level: [u64; RUNGS],
    deepest: [u64; RUNGS],
}

impl Demand {
    /// A request needed room for `charged`, and in the end cost `cost`.
    pub fn add(&mut self, ladder: &Ladder, now: Timestamp, charged: u64, cost: u64) {
        if let Self::Once { at, charged, cost } = *self {
            *self = Self::Repeated(Box::new(Levels { at, level: [0; RUNGS], deepest: [0; RUNGS] }));
            self.add(ladder, at, charged, cost);
        }
        let Self::Repeated(levels) = self else { return };
        let elapsed =
            micros(now.since(std::mem::replace(&mut levels.at, now))).saturating_mul(1000);
        for ((level, deepest), interval) in
            levels.level.iter_mut().zip(&mut levels.deepest).zip(ladder.intervals)
        {
            let before = level.saturating_sub(elapsed);
            *deepest = before.saturating_add(interval.saturating_mul(charged)).max(*deepest);
            *level = before.saturating_add(interval.saturating_mul(cost));
        }
    }

    pub fn burst(&self, ladder: &Ladder, rung: usize) -> u64 {
        match self {
            Self::Once { charged, .. } => *charged,
            Self::Repeated(levels) if levels.deepest[rung] == u64::MAX => u64::MAX,
            Self::Repeated(levels) => levels.deepest[rung].div_ceil(ladder.intervals[rung]),
        }
    }
}
