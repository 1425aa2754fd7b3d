//! Counts kept in Redis, and what happens when it does not answer.
//!
//! - `client/` is one thread's way in: it decides a request, and settles its charges afterwards.
//! - `wire/` gets a call to the right server and back, or says in time that it cannot.
//! - `local/` decides without Redis: repeat refusals, unshared limits, and everything in an outage.
//!
//! They meet in `tab.rs`, a request's answers so far, and `script.rs`, what Redis is asked.
//! `fleet.rs` counts the instances on a `roll.rs`, and `headcount.rs` remembers that across
//! restarts. `failure.rs` names what goes wrong, and `health.rs` reports it.

mod client;
mod failure;
mod fleet;
mod headcount;
mod health;
mod local;
mod roll;
pub mod script;
mod settings;
mod tab;
mod wire;

use futures_util::future::join_all;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio_util::task::TaskTracker;
use tracing::warn;

pub use self::client::Client;
pub use self::failure::Failure;
use self::fleet::{Fleet, Seat};
use self::health::Health;
pub(super) use self::local::Doubt;
use self::local::{Arrivals, Crowded, Heard, Ledger};
pub use self::settings::{Login, Server, Servers, Settings};
use self::wire::{Connection, Topology};
use super::{Census, Memory, Shelf};
use crate::algorithm::Timestamp;

/// What the clients of all threads have in common.
pub struct Shared {
    settings: Settings,
    topology: Topology,
    health: Health,
    fleet: Fleet,
    heard: Heard,
    crowded: Crowded,
    /// Counts local and partitioned limits, shared ones during an outage, and our own slots.
    local: Memory,
    arrivals: Arrivals,
    ledger: Ledger,
    /// From which this instance last voted for a ban.
    last_vote: Mutex<Option<Seat>>,
    /// Costs and freed slots on their way to Redis, which a stop waits for.
    settling: TaskTracker,
}

impl Shared {
    pub fn new(
        settings: Settings,
        max_keys: usize,
        shelf: Shelf,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        Ok(Self {
            topology: Topology::new(&settings),
            health: Health::new(registry)?,
            fleet: Fleet::new(&settings, shelf, registry)?,
            heard: Heard::new(max_keys),
            crowded: Crowded::new(max_keys),
            local: Memory::new(max_keys),
            arrivals: Arrivals::new(max_keys),
            ledger: Ledger::new(max_keys),
            last_vote: Mutex::default(),
            settling: TaskTracker::new(),
            settings,
        })
    }

    /// Fails if Redis answers and turns us away, which waiting will not mend. A Redis that is
    /// merely out of reach is an outage like any other.
    pub async fn verify(&self) -> Result<(), Failure> {
        let only_rejection = |result: Result<(), Failure>| match result {
            Err(failure) if failure.is_rejection() => Err(failure),
            _ => Ok(()),
        };
        only_rejection(self.topology.refresh(&self.settings).await)?;

        let map = self.topology.map();
        let check = async |node| {
            Connection::check_rights(&self.settings, node, map.caller_on(node)).await?;
            if let Some(policy) = Connection::eviction_policy(&self.settings, node).await {
                warn!(%node, policy, "Redis may evict counts; set its maxmemory-policy to noeviction");
            }
            Ok(())
        };
        let checked = join_all(map.nodes().iter().map(check)).await;
        checked.into_iter().try_for_each(only_rejection)
    }

    pub(super) async fn sweep(&self, now: Timestamp) -> Census {
        self.arrivals.sweep(now).await;
        self.crowded.sweep(now).await;

        let mut census = self.heard.sweep(now).await;
        for (counter, keys) in self.local.sweep(now).await {
            // The two tables mostly hold the same keys.
            let counted = census.entry(counter).or_default();
            *counted = keys.max(*counted);
        }
        census
    }
}
