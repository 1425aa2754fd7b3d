//! What is kept of the traffic, and how much of it.

use crate::algorithm::Timestamp;
use crate::policy::Caller;
use crate::telemetry::ByResult;

/// How many callers are ranked for each limit.
pub const RANKED: usize = 20;

pub const MINUTES: usize = 5;

/// Refusals are kept by caller and limit, so that one caller cannot crowd out the rest.
pub const MAX_REFUSED: usize = 500;

pub type LimitHash = [u8; 8];

pub type Counts = ByResult<u64>;

pub struct Refused {
    pub limit: LimitHash,
    pub caller: Caller,
    pub count: u64,
    pub last: Timestamp,
}
