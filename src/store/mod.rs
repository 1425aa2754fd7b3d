//! Where counts live. A store charges a request's checks atomically: all of them, or none.

mod memory;
pub mod redis;
mod table;

use std::sync::Arc;

pub use memory::Memory;
pub use table::Census;

use crate::algorithm::{Answers, Check, Timestamp};
use crate::clock;

/// The state that all workers share.
#[derive(Clone)]
pub enum Backend {
    Memory(Arc<Memory>),
    Redis(Arc<redis::Shared>),
}

impl Backend {
    /// Gives the calling worker its own way in, so that no request crosses threads.
    pub async fn attach(self) -> Store {
        match self {
            Self::Memory(memory) => Store::Memory(memory),
            Self::Redis(shared) => Store::Redis(redis::Client::attach(shared).await),
        }
    }

    /// Forgets the keys that have fully recovered, and counts the rest.
    pub fn sweep(&self, now: Timestamp) -> Census {
        match self {
            Self::Memory(memory) => memory.sweep(now),
            Self::Redis(shared) => shared.sweep(now),
        }
    }
}

/// One worker's handle on the [`Backend`].
pub enum Store {
    Memory(Arc<Memory>),
    Redis(redis::Client),
}

impl Store {
    pub async fn charge(&self, checks: &[Check<'_>]) -> Answers {
        match self {
            _ if checks.is_empty() => Answers::new(),
            Self::Memory(memory) => memory.charge(checks, clock::now()),
            Self::Redis(client) => client.charge(checks).await,
        }
    }
}
