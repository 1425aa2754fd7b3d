//! What the handles of all threads have in common.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::fallback::Fallback;
use super::fleet_size::SavedFleetSize;
use super::health::Health;
use super::transport::Transport;
use super::{ConnectionError, Settings};
use crate::algorithm::Share;
use crate::clock;
use crate::store::persist::SavedMap;

pub struct RedisStore {
    /// Names this instance among the fleet's.
    pub id: String,
    pub(in crate::store) fallback: Arc<Fallback>,
    pub(super) transport: Arc<Transport>,
    pub(super) fleet_size: Mutex<SavedFleetSize>,
    /// Wakes every thread when a catch-up begins.
    pub(super) catch_up_began: Arc<Notify>,
    /// Costs and freed slots on their way to Redis, which a stop waits for.
    pub(super) settling: TaskTracker,
}

impl RedisStore {
    pub fn new(
        settings: Settings,
        max_keys: usize,
        saved: SavedMap,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let fleet_size = SavedFleetSize::load(saved);
        let instances = fleet_size.instances().max(settings.expected_instances);
        // Until Redis tells us our rank, a random one makes the odd units come out right on average.
        let share = Share { rank: fastrand::u32(..instances), instances };
        let id = format!("{:016x}", fastrand::u64(..));
        let fallback = Arc::new(Fallback::new(id.clone(), share, max_keys));
        let health = Health::new(registry)?;
        health.fleet_instances.set(instances.into());

        let catch_up_began = Arc::new(Notify::new());
        let on_marker = {
            let (fallback, catch_up_began) = (fallback.clone(), catch_up_began.clone());
            move |marker, after_outage| {
                if fallback.on_marker(marker, after_outage, clock::now()) {
                    warn!("Redis has lost its data; restoring the callers served since this start");
                }
                if fallback.is_catching_up() {
                    catch_up_began.notify_waiters();
                }
            }
        };
        Ok(Self {
            id,
            fallback,
            transport: Arc::new(Transport::new(settings, health, on_marker)),
            fleet_size: Mutex::new(fleet_size),
            catch_up_began,
            settling: TaskTracker::new(),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.transport.settings
    }

    /// Whether some decisions are being made without Redis.
    pub fn is_falling_back(&self) -> bool {
        self.transport.health.is_in_outage()
    }

    /// Fails if Redis answers and rejects us. A Redis that is merely out of reach is an outage.
    pub async fn verify(&self) -> Result<(), ConnectionError> {
        self.transport.verify().await
    }

    /// Why Redis rejects a new connection with the credentials of the last reload, if it does.
    pub async fn login_problem(&self) -> Option<ConnectionError> {
        self.transport.try_login().await.err().filter(ConnectionError::is_rejection)
    }
}
