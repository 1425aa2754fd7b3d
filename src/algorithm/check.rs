//! What the engine asks of a store, and what the store answers.

use std::time::Duration;

use sha2::{Digest as _, Sha256};
use smallvec::SmallVec;

use super::{Quota, Timestamp};

/// Stands for whoever is counted. 96 bits put forging another caller's digest out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 12]);

impl From<Sha256> for Digest {
    fn from(hasher: Sha256) -> Self {
        let hash = hasher.finalize();
        Self(std::array::from_fn(|i| hash[i]))
    }
}

/// One limit's set of counters. It depends on the name alone, so it outlives any reload.
#[derive(Clone, Debug)]
pub struct Counter {
    name: Box<str>,
    id: [u8; 8],
}

impl Counter {
    pub fn new(name: &str) -> Self {
        let hash = Sha256::digest(name);
        Self { name: name.into(), id: std::array::from_fn(|i| hash[i]) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn id(&self) -> [u8; 8] {
        self.id
    }
}

/// One caller's usage of one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub counter: [u8; 8],
    pub caller: Digest,
}

/// What a limit does while the shared store is out of reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    /// Carry on counting in this instance.
    #[default]
    Local,
    /// Admit without counting.
    Open,
    /// Turn the request away.
    Closed,
}

/// A request's claim on one limit.
#[derive(Clone, Copy, Debug)]
pub struct Check<'a> {
    pub counter: &'a Counter,
    pub caller: Digest,
    pub quota: Quota,
    pub cost: u64,
    pub on_failure: OnFailure,
}

impl Check<'_> {
    pub fn key(&self) -> Key {
        Key { counter: self.counter.id, caller: self.caller }
    }
}

/// Where a caller stands with one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// `None` if this limit has room for the cost; otherwise how long until it will.
    pub wait: Option<Duration>,
    /// Whole units left, after the charge if there was one.
    pub remaining: u64,
    /// When the limit is fully replenished, by the store's clock.
    pub reset: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Counted(Outcome),
    /// Not looked at: the limit fails open, or another one had already settled the matter.
    Skipped,
    /// The store is out of reach and the limit fails closed.
    Unavailable,
}

impl Answer {
    pub fn refuses(self) -> bool {
        matches!(self, Self::Unavailable | Self::Counted(Outcome { wait: Some(_), .. }))
    }

    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Counted(outcome) => Some(outcome),
            Self::Skipped | Self::Unavailable => None,
        }
    }
}

/// One answer for each check, in order.
pub type Answers = SmallVec<[Answer; 2]>;
