//! Requests in flight. In Redis each holder has a lease on its own; here a count is enough.

use serde::{Deserialize, Serialize};

use super::{AlgorithmState, Quota, Timestamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InFlight(pub(super) u64);

impl AlgorithmState for InFlight {
    fn room(&self, quota: Quota, _: Timestamp) -> u64 {
        quota.capacity().saturating_sub(self.0)
    }

    fn when_room_for(&self, units: u64, quota: Quota, now: Timestamp) -> Timestamp {
        if self.room(quota, now) >= units { now } else { now + quota.rate().period() }
    }

    fn spend(&mut self, units: u64, _: Quota, _: Timestamp) {
        self.0 += units;
    }

    fn refund(&mut self, units: u64, _: Timestamp, _: Quota, _: Timestamp) {
        self.0 = self.0.saturating_sub(units);
    }

    fn expires(&self, _: Timestamp, _: Quota, now: Timestamp) -> Timestamp {
        if self.0 == 0 { now } else { Timestamp::NEVER }
    }
}
