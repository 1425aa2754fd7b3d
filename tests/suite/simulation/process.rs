//! One run of an instance: the real fallback, and what `src/store/redis/handle/` keeps beside it.

use std::time::Duration;

use tidegate::algorithm::{Share, Timestamp};
use tidegate::store::redis::fallback::{Fallback, Flush, Leases};

use super::usage::UsageSender;

const MAX_KEYS: usize = 16;

/// The bytes of each saved table.
pub type SavedState = [Vec<u8>; 3];

pub struct Process {
    pub id: String,
    pub fallback: Fallback,
    pub leases: Leases,
    pub is_running: bool,
    pub clock_skew: Duration,
    /// Which run of Redis it is connected to. `None` while the circuit is open.
    pub connection: Option<u32>,
    pub ticks: u32,
    pub is_heartbeat_out: bool,
    pub flush: Option<Flush>,
    /// The operations of the flush's batch that have had no result yet.
    pub flushes_out: usize,
    /// What the next report takes.
    pub report_delay: Duration,
    pub was_catching_up: bool,
    pub usage: Option<UsageSender>,
}

impl Process {
    pub fn new(id: String, share: Share, clock_skew: Duration) -> Self {
        Self {
            fallback: Fallback::new(id.clone(), share, MAX_KEYS),
            id,
            leases: Leases::default(),
            is_running: true,
            clock_skew,
            connection: None,
            ticks: 0,
            is_heartbeat_out: false,
            flush: None,
            flushes_out: 0,
            report_delay: Duration::ZERO,
            was_catching_up: false,
            usage: None,
        }
    }

    pub fn save(&self, now: Timestamp) -> SavedState {
        self.fallback.saved_tables().map(|(_, table)| {
            let mut bytes = Vec::new();
            (0..table.shards()).for_each(|shard| table.encode_all(shard, now, &mut bytes));
            bytes
        })
    }

    pub fn restore(&self, saved: &SavedState, now: Timestamp) {
        for ((_, table), bytes) in self.fallback.saved_tables().iter().zip(saved) {
            table.restore(bytes, now).unwrap();
        }
    }
}
