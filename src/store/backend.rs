//! The choice between the two stores.

use std::fmt;
use std::sync::Arc;

use tokio::time::Instant;

use super::redis::{RedisHandle, RedisStore};
use super::{Charge, Charges, KeyCounts, MemoryStore, SavedTable, Unavailable};
use crate::algorithm::{Check, CheckResult, Key, LimitStatus, Timestamp};
use crate::clock;

/// The state that all workers share.
#[derive(Clone)]
pub enum SharedStore {
    Memory(Arc<MemoryStore>),
    Redis(Arc<RedisStore>),
}

impl SharedStore {
    /// Gives the calling thread its own connections, so that no request crosses threads.
    pub async fn attach(self) -> StoreHandle {
        match self {
            Self::Memory(memory) => StoreHandle::Memory(memory),
            Self::Redis(redis) => StoreHandle::Redis(RedisHandle::attach(redis).await),
        }
    }

    /// Forgets the keys that have fully recovered, and counts the rest.
    pub async fn sweep(&self, now: Timestamp) -> KeyCounts {
        match self {
            Self::Memory(memory) => memory.sweep(now).await,
            Self::Redis(redis) => redis.fallback.sweep(now).await,
        }
    }

    /// The names are part of the stored format.
    pub(super) fn saved_tables(&self) -> Vec<(&'static str, &dyn SavedTable)> {
        match self {
            Self::Memory(memory) => vec![("usage", memory.saved_table())],
            Self::Redis(redis) => redis.fallback.saved_tables().into(),
        }
    }
}

/// One thread's handle on the [`SharedStore`].
#[derive(Clone)]
pub enum StoreHandle {
    Memory(Arc<MemoryStore>),
    Redis(Arc<RedisHandle>),
}

impl StoreHandle {
    /// Gives each charge its result.
    pub(super) async fn charge(&self, charges: &mut Charges, deadline: Option<Instant>) {
        match self {
            _ if charges.is_empty() => {}
            Self::Memory(memory) => memory.charge_request(charges, clock::now()),
            Self::Redis(redis) => redis.charge(charges, deadline).await,
        }
    }

    /// Spends `units` whether or not there is room. Nothing waits for Redis to hear of it.
    pub(super) fn add(&self, check: &Check, units: u64) {
        match self {
            _ if units == 0 => {}
            Self::Memory(memory) => memory.add(check, units, clock::now()),
            Self::Redis(redis) => redis.add(check.clone(), units),
        }
    }

    /// The result that a charge would have, in an outage too.
    pub(super) async fn peek_or_fall_back(
        &self,
        check: &Check,
        deadline: Option<Instant>,
    ) -> CheckResult {
        match self {
            Self::Memory(memory) => CheckResult::Counted(memory.peek(check, clock::now())),
            Self::Redis(redis) => redis.peek_or_fall_back(check.clone(), deadline).await,
        }
    }

    /// Whether this instance can tell, without asking Redis, that a charge would be refused.
    pub fn is_known_to_refuse(&self, check: &Check) -> bool {
        match self {
            Self::Memory(memory) => memory.peek(check, clock::now()).wait.is_some(),
            Self::Redis(redis) => redis.store.fallback.is_known_to_refuse(check, clock::now()),
        }
    }

    /// Makes an open charge final at `cost`. Nothing waits for Redis to hear of it.
    pub(super) fn settle(&self, charge: &mut Charge, cost: u64) {
        match self {
            // Most charges stay as they were, and then the clock is not read.
            _ if charge.is_fully_counted_at(cost) => {
                charge.close();
            }
            Self::Memory(memory) => memory.settle_charge(charge, cost, clock::now()),
            Self::Redis(redis) => redis.settle(charge, cost),
        }
    }

    /// Spends nothing.
    pub async fn peek(&self, check: &Check) -> Result<LimitStatus, Unavailable> {
        match self {
            Self::Memory(memory) => Ok(memory.peek(check, clock::now())),
            Self::Redis(redis) => redis.peek(check).await,
        }
    }

    /// Whether a peek shows only this instance's part of a fleet's usage.
    pub fn sees_this_instance_only(&self, check: &Check) -> bool {
        matches!(self, Self::Redis(redis) if redis.store.fallback.is_never_flushed(check))
    }

    /// Clears the shared usage and ban. Each instance then has to [`Self::forget`] its own.
    pub async fn reset(&self, check: &Check) -> Result<(), Unavailable> {
        match self {
            Self::Memory(_) => Ok(()),
            Self::Redis(redis) => redis.reset(check).await,
        }
    }

    pub fn forget(&self, key: Key) {
        match self {
            Self::Memory(memory) => memory.forget(key),
            Self::Redis(redis) => redis.store.fallback.forget(key),
        }
    }

    pub fn redis(&self) -> Option<&Arc<RedisHandle>> {
        match self {
            Self::Memory(_) => None,
            Self::Redis(redis) => Some(redis),
        }
    }
}

impl fmt::Display for StoreHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory(_) => f.write_str("memory"),
            Self::Redis(redis) => redis.store.settings().servers.fmt(f),
        }
    }
}
