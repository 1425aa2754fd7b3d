//! One thread's way to Redis. It does the I/O that the fallback asks for.
//!
//! `request.rs` serves a request, `background.rs` and `heartbeat.rs` serve the whole instance, and
//! `admin_ops.rs` serves the admin API.

mod admin_ops;
mod background;
mod heartbeat;
mod request;

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, timeout};

pub use self::heartbeat::InstanceReport;
use super::fallback::{Leases, TICK};
use super::script::{self, ScriptOp};
use super::transport::Router;
use super::{CallError, Op, RedisStore, Reply};
use crate::algorithm::CallerKey;
use crate::clock;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

pub struct RedisHandle {
    pub store: Arc<RedisStore>,
    router: Arc<Router>,
    leases: Leases,
}

impl RedisHandle {
    pub(in crate::store) async fn attach(store: Arc<RedisStore>) -> Arc<Self> {
        let router = Arc::new(Router::open(store.transport.clone()).await);
        let handle = Arc::new(Self { store: store.clone(), router, leases: Leases::default() });
        tokio::spawn(maintenance_loop(store, Arc::downgrade(&handle)));
        handle
    }

    /// Sends one request's operations. On a sharded Redis, they are all for one caller.
    fn call(
        &self,
        ops: &[Op],
        started: Instant,
    ) -> impl Future<Output = Result<Reply, CallError>> + use<> {
        let hash_slot = ops.first().map_or(0, |op| self.hash_slot(op.check.caller));
        let prefix = &self.store.settings().prefix;
        self.router.call(
            hash_slot,
            ops.iter().map(|op| ScriptOp::new(prefix, op, clock::now)).collect(),
            started,
        )
    }

    fn call_one(&self, op: &Op) -> impl Future<Output = Result<Reply, CallError>> + use<> {
        self.call(std::slice::from_ref(op), Instant::now())
    }

    fn hash_slot(&self, caller: CallerKey) -> u16 {
        if self.store.transport.topology.is_sharded() { script::hash_slot(caller) } else { 0 }
    }
}

/// Follows the topology and renews the thread's leases. It ends with the handle.
async fn maintenance_loop(store: Arc<RedisStore>, handle: Weak<RedisHandle>) {
    loop {
        // Redis has to know of every hash slot in use by the time that a catch-up ends.
        let was_catching_up = store.fallback.is_catching_up();
        let interval = if was_catching_up { TICK } else { MAINTENANCE_INTERVAL };
        let has_begun = timeout(interval, store.catch_up_began.notified()).await.is_ok();

        let Some(handle) = handle.upgrade() else { return };
        handle.router.follow_topology();
        for renewal in handle.leases.renewals(was_catching_up || has_begun, clock::now()) {
            tokio::spawn(handle.call_one(&renewal));
        }
    }
}
