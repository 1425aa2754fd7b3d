//! How an instance notices that Redis has lost its data.

use crate::algorithm::Timestamp;

/// A key that each server has for as long as it has its data; see `lua/marker.lua`.
#[derive(Clone, Copy, Debug)]
pub struct Marker {
    pub hash_slot: u16,
    /// By Redis's clock.
    pub created: Timestamp,
}
