//! The arithmetic of limiting: usage, quota, cost and time in; a status out.
//!
//! `lua/` repeats for Redis the part that changes the usage, and property tests keep the two identical.

mod adaptive;
mod bucket;
mod calendar;
mod check;
mod concurrency;
mod fixed_window;
mod lua_state;
mod multi_period;
mod quota;
mod rate;
mod share;
mod sliding_log;
mod sliding_window;
mod time;
mod usage;

pub use adaptive::{Adaptive, AdaptiveController, Sample};
pub use calendar::{BillingDay, Calendar};
pub use check::{CallerKey, Check, CheckResult, Key, LimitId, LimitStatus, OnFailure, Scope};
pub use lua_state::status_from_lua;
pub use quota::{Algorithm, MAX_LOG_COUNT, Quota};
use rate::Period;
pub use rate::{MAX_UNITS, Rate};
pub use share::{ScaledCheck, Share};
pub use time::{Timestamp, micros, seconds_up};
pub use usage::Usage;

/// Debts stop growing here, so that they stay exact in Lua.
const MAX_USED: u64 = 100 * MAX_UNITS;

/// What every algorithm can say and do. Each holds usage rather than what is left, so that raising
/// a number gives the difference at once, and its default is a caller who has used nothing.
///
/// For one key, time stands still while the clock is behind the last change. That way no interval
/// is credited twice.
trait AlgorithmState {
    /// Whole units free.
    fn room(&self, quota: Quota, now: Timestamp) -> u64;

    /// The first moment from `now` with room for `units`, which is at most the capacity.
    fn when_room_for(&self, units: u64, quota: Quota, now: Timestamp) -> Timestamp;

    /// Takes `units`, whether there is room or not.
    fn spend(&mut self, units: u64, quota: Quota, now: Timestamp);

    /// Gives back up to `units` of the charge after which the reset was `mark`.
    fn refund(&mut self, units: u64, mark: Timestamp, quota: Quota, now: Timestamp);

    /// When this state can be dropped, because it has become the same as an unused one.
    fn expires(&self, reset: Timestamp, _: Quota, _now: Timestamp) -> Timestamp {
        reset
    }

    /// Whether its answers under this quota come from a count that was made under another.
    fn is_borrowed(&self, _: Quota) -> bool {
        false
    }
}
