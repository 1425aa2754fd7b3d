//! An event, as the webhook gets it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::algorithm::{Key, Timestamp};

/// What makes two events the same one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EventKey {
    pub key: Key,
    pub window_end: Timestamp,
    /// In millionths.
    pub threshold: u32,
}

impl EventKey {
    /// Receivers go by this to ignore repeats, so it is the same on every instance.
    pub fn id(self) -> String {
        let hash = Sha256::new_with_prefix(self.key.limit)
            .chain_update(self.key.caller.0)
            .chain_update(self.window_end.unix_seconds_up().to_le_bytes())
            .chain_update(self.threshold.to_le_bytes());
        format!("evt_{}", hex::encode(&hash.finalize()[..16]))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "quota.threshold")]
pub struct Event {
    pub id: String,
    pub limit: Arc<str>,
    pub tenant: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub threshold: f64,
    pub used: u64,
    pub capacity: u64,
    /// The end of the window, in Unix seconds.
    pub reset: u64,
}
