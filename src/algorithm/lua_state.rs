//! Works out a status from the state that the Redis script replies with, which spares Redis that.

use std::time::Duration;

use bytes::{Buf, TryGetError};

use super::bucket::Bucket;
use super::concurrency::InFlight;
use super::fixed_window::FixedWindow;
use super::sliding_window::SlidingWindow;
use super::{Algorithm, AlgorithmState, LimitStatus, Quota, Timestamp};

/// Takes one state from the start of `bytes`. The wait is for room for `need`, if that is given.
/// The delay is that of the request which joined the queue last.
pub fn status_from_lua(
    bytes: &mut &[u8],
    quota: Quota,
    need: Option<u64>,
    now: Timestamp,
) -> Result<LimitStatus, TryGetError> {
    let status = |state: &dyn AlgorithmState| {
        let remaining = state.room(quota, now);
        let until_room_for =
            |units| (remaining < units).then(|| state.when_room_for(units, quota, now).since(now));
        LimitStatus {
            wait: need.and_then(until_room_for),
            delay: until_room_for(quota.queue()).unwrap_or_default(),
            remaining,
            reset: state.when_room_for(quota.capacity(), quota, now),
        }
    };
    let time = |bytes: &mut &[u8]| bytes.try_get_uint_le(7).map(Timestamp::from_micros);
    let units = |bytes: &mut &[u8]| bytes.try_get_uint_le(6);

    Ok(match quota.algorithm() {
        Algorithm::TokenBucket | Algorithm::LeakyBucket => {
            let (_version, used) = (bytes.try_get_u16()?, units(bytes)?);
            let (returned, at) = (bytes.try_get_f64_le()?, time(bytes)?);
            status(&Bucket { used, returned, at, capacity: units(bytes)?, overflow: units(bytes)? })
        }
        Algorithm::FixedWindow => {
            status(&FixedWindow { used: units(bytes)?, end: time(bytes)?, at: now })
        }
        Algorithm::SlidingWindow => {
            let (current, previous) = (units(bytes)?, units(bytes)?);
            status(&SlidingWindow { current, previous, at: time(bytes)? })
        }
        Algorithm::Concurrency => status(&InFlight(units(bytes)?)),
        // Its entries stay in Redis, so the script has searched them.
        Algorithm::SlidingLog => {
            let remaining = quota.capacity().saturating_sub(units(bytes)?);
            let (has_room_at, reset) = (time(bytes)?, time(bytes)?);
            let wait = need.filter(|&need| remaining < need).map(|_| has_room_at.since(now));
            LimitStatus { wait, delay: Duration::ZERO, remaining, reset }
        }
    })
}
