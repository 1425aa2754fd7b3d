//! The most that a limit can admit, by arithmetic alone.

use serde::Serialize;

use super::{Simulation, units_in};
use crate::algorithm::{Algorithm, micros};

#[derive(Serialize)]
pub struct Bound {
    pub admitted: u64,
    pub refused: u64,
    /// When steady traffic has used up the burst; `None` if it never does.
    pub exhausted_after_s: Option<f64>,
}

impl Simulation<'_> {
    /// For so many independent `copies` of the allowance.
    pub(super) fn bound(&self, copies: u64) -> Bound {
        let requests = self.requests();
        let room = u128::from(self.initial() * copies) + self.room_later(copies);
        let admitted = room.min(requests.into()) as u64;

        let inflow = self.incoming.per_second();
        let refill = self.quota.rate().per_second() * copies as f64;
        let drain = if self.quota.algorithm().is_bucket() { inflow - refill } else { inflow };
        let stock = (self.initial() + self.quota.queue()) * copies;

        Bound {
            admitted,
            refused: requests - admitted,
            exhausted_after_s: (inflow > refill).then(|| stock as f64 / drain),
        }
    }

    /// Beyond what is there at the start.
    fn room_later(&self, copies: u64) -> u128 {
        let (rate, start) = (self.quota.rate(), self.start());
        if self.quota.algorithm().is_bucket() {
            let refilled = units_in(rate, self.length * copies as u32);
            return refilled + u128::from(self.quota.queue() * copies);
        }

        let first_turn = match self.quota.algorithm() {
            Algorithm::SlidingLog => start + rate.period(),
            _ => rate.window(start).end,
        };
        let turns = micros((start + self.length).since(first_turn)).div_ceil(rate.period_micros());
        u128::from(turns) * u128::from(rate.count() * copies)
    }
}
