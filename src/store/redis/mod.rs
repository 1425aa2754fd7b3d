//! Counts kept in Redis, and what happens when it does not answer.
//!
//! `client.rs` decides a request. Below it, `links.rs` picks a node, `link.rs` batches, and
//! `connection.rs` runs the script. Beside it, `local.rs` decides what Redis does not.

mod arrivals;
mod client;
mod connection;
mod crowded;
mod failure;
mod fleet;
mod health;
mod heard;
mod leases;
mod ledger;
mod link;
mod links;
mod local;
mod operate;
mod patience;
pub mod script;
mod settings;
mod tab;
mod topology;

use futures_util::future::join_all;
use prometheus::Registry;

use self::arrivals::Arrivals;
pub use self::client::Client;
use self::connection::Connection;
use self::crowded::Crowded;
pub use self::failure::Failure;
use self::fleet::Fleet;
use self::health::Health;
use self::heard::Heard;
use self::ledger::Ledger;
pub use self::settings::{Login, Server, Servers, Settings};
use self::topology::Topology;
use super::{Census, Memory};
use crate::algorithm::Timestamp;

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
}

impl Shared {
    pub fn new(
        settings: Settings,
        max_keys: usize,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        Ok(Self {
            topology: Topology::new(&settings),
            health: Health::new(registry)?,
            fleet: Fleet::new(settings.expected_instances, registry)?,
            heard: Heard::new(max_keys),
            crowded: Crowded::new(max_keys),
            local: Memory::new(max_keys),
            arrivals: Arrivals::new(max_keys),
            ledger: Ledger::new(max_keys),
            settings,
        })
    }

    /// Fails if Redis answers and turns us away, which waiting will not mend. A Redis that is
    /// merely out of reach is an outage like any other.
    pub async fn verify(&self) -> Result<(), Failure> {
        let rejection = |result: Result<(), Failure>| result.err().filter(Failure::is_rejection);
        rejection(self.topology.refresh(&self.settings).await).map_or(Ok(()), Err)?;
        let map = self.topology.map();
        let check = |node| Connection::check_rights(&self.settings, node, map.caller_on(node));
        let checked = join_all(map.nodes().iter().map(check)).await;
        checked.into_iter().find_map(rejection).map_or(Ok(()), Err)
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
