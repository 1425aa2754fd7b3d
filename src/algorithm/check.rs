//! What the limiter asks of a store, and what the store answers.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{Algorithm, Quota, Timestamp};

/// Stands for whoever is counted. 96 bits put forging another caller's digest out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CallerKey(pub [u8; 12]);

impl From<Sha256> for CallerKey {
    fn from(hasher: Sha256) -> Self {
        let hash = hasher.finalize();
        Self(std::array::from_fn(|i| hash[i]))
    }
}

/// One limit's set of counters. It depends on the name and algorithm alone, so it outlives reloads.
#[derive(Debug, Serialize, Deserialize)]
pub struct LimitId {
    name: Box<str>,
    hash: [u8; 8],
}

impl LimitId {
    pub fn new(name: &str, algorithm: Algorithm) -> Arc<Self> {
        let hash = Sha256::new_with_prefix([algorithm as u8]).chain_update(name).finalize();
        Arc::new(Self { name: name.into(), hash: std::array::from_fn(|i| hash[i]) })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn hash(&self) -> [u8; 8] {
        self.hash
    }
}

/// One caller's usage of one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub limit: [u8; 8],
    pub caller: CallerKey,
}

/// What a limit does while the shared store is out of reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnFailure {
    /// Carry on counting in this instance.
    #[default]
    Local,
    /// Admit without counting.
    Open,
    /// Turn the request away.
    Closed,
}

/// Who shares a limit's allowance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// The fleet, through the shared store.
    #[default]
    Shared,
    /// Nobody: each instance has all of it.
    Local,
    /// The fleet, with each instance keeping to its share.
    Partitioned,
}

/// A request's claim on one limit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub limit: Arc<LimitId>,
    pub caller: CallerKey,
    pub quota: Quota,
    /// With `reserved`, at most the capacity.
    pub cost: u64,
    /// Units that this request has to leave for others.
    pub reserved: u64,
    /// How long a refusal keeps the caller out.
    pub ban: Option<Duration>,
    /// If not, it is charged when it fits, and has no say in whether the request passes.
    pub enforced: bool,
    /// Whether the charge is open to change until the request is over.
    pub settles: bool,
    /// Roughly, how many callers share the key. Narrow keys are charged first.
    pub breadth: u8,
    pub scope: Scope,
    pub on_failure: OnFailure,
    /// Of any request under this limit, if it is partitioned.
    #[serde(skip)]
    pub largest_cost: u64,
}

impl Check {
    pub const TENANT_BREADTH: u8 = 8;

    /// For one unit, with nothing special about it.
    pub fn new(name: &str, caller: CallerKey, quota: Quota) -> Self {
        Self {
            limit: LimitId::new(name, quota.algorithm()),
            caller,
            quota,
            cost: 1,
            reserved: 0,
            ban: None,
            enforced: true,
            settles: quota.algorithm() == Algorithm::Concurrency,
            breadth: 0,
            scope: Scope::Shared,
            on_failure: OnFailure::Local,
            largest_cost: 1,
        }
    }

    pub fn key(&self) -> Key {
        Key { limit: self.limit.hash, caller: self.caller }
    }

    /// The same, but different for each period of a window, since each has a count of its own.
    pub fn count_key(&self) -> Key {
        let mut key = self.key();
        if !self.quota.algorithm().is_bucket() {
            let period = self.quota.period().map_or(u64::MAX, u64::from).to_le_bytes();
            key.caller.0.iter_mut().zip(period).for_each(|(byte, salt)| *byte ^= salt);
        }
        key
    }

    /// The room that there has to be. What is free always fits.
    pub fn need(&self) -> u64 {
        if self.cost == 0 { 0 } else { self.cost + self.reserved }
    }

    /// Room that this request cannot use, or not at once.
    pub fn unavailable_units(&self) -> u64 {
        self.reserved + self.quota.queue()
    }

    /// Whether the key is no broader than a tenant.
    pub fn is_tenant_or_narrower(&self) -> bool {
        self.breadth <= Self::TENANT_BREADTH
    }

    /// Lowers the number of slots, but leaves room for this one request.
    pub fn limit_slots_to(&mut self, slots: u64) {
        self.quota = self.quota.with_capacity(slots.max(self.need()).min(self.quota.capacity()));
    }

    pub fn is_slot(&self) -> bool {
        self.quota.algorithm() == Algorithm::Concurrency
    }
}

impl AsRef<Self> for Check {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Where a caller stands with one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitStatus {
    /// `None` if this limit has room for the cost; otherwise how long until it will.
    pub wait: Option<Duration>,
    /// How long an admitted request has to wait in the queue.
    pub delay: Duration,
    /// Whole units left, after the charge if there was one.
    pub remaining: u64,
    /// When the limit is fully replenished, by the store's clock.
    pub reset: Timestamp,
}

impl LimitStatus {
    /// The same under a ban, unless that has ended.
    pub fn banned_until(self, ends: Timestamp, now: Timestamp) -> Self {
        if ends <= now {
            return self;
        }
        let wait = self.wait.max(Some(ends.since(now)));
        Self { wait, remaining: 0, reset: self.reset.max(ends), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckResult {
    Counted(LimitStatus),
    /// Not looked at: the limit fails open, or another one had already settled the matter.
    Skipped,
    /// The store is out of reach and the limit fails closed.
    Unavailable,
}

impl CheckResult {
    pub fn refuses(self) -> bool {
        matches!(self, Self::Unavailable | Self::Counted(LimitStatus { wait: Some(_), .. }))
    }

    pub fn status(self) -> Option<LimitStatus> {
        match self {
            Self::Counted(status) => Some(status),
            Self::Skipped | Self::Unavailable => None,
        }
    }
}
