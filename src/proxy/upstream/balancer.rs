//! Picks the address for a request, and passes over those that fail while others do not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Host;
use super::pool::Pool;

type Pools = SmallVec<[Arc<Pool>; 2]>;

pub struct Balancer {
    hosts: Vec<Arc<Host>>,
    turn: AtomicUsize,
}

impl Balancer {
    pub fn new(hosts: Vec<Arc<Host>>) -> Self {
        Self { hosts, turn: AtomicUsize::new(0) }
    }

    /// Every address, in the order in which to try them. Those that are passed over come last.
    pub fn candidates(&self, just_failed: Option<&Arc<Pool>>, now: Instant) -> Pools {
        let pools = self.pools();
        if pools.len() <= 1 {
            return pools;
        }
        let is_good = |pool: &Arc<Pool>| {
            pool.health.is_worth_trying(now)
                && !just_failed.is_some_and(|failed| Arc::ptr_eq(pool, failed))
        };
        let (mut first, mut last): (Pools, Pools) = pools.into_iter().partition(is_good);
        let turn = self.turn.fetch_add(1, Relaxed);
        for pools in [&mut first, &mut last] {
            let start = turn % pools.len().max(1);
            pools.rotate_left(start);
        }
        first.extend(last);
        first
    }

    pub fn succeeded(&self, pool: &Pool) {
        if pool.health.succeeded() {
            info!(upstream = %pool, "the upstream serves requests again");
        }
    }

    /// A caller may know a request that fails anywhere, so at most half of the addresses are paused.
    pub fn failed(&self, pool: &Pool, is_unanswered: bool) {
        let pools = self.pools();
        let paused = pools.iter().filter(|own| own.health.is_paused()).count();
        let has_sound_peer =
            pools.iter().any(|own| !std::ptr::eq(&**own, pool) && own.health.is_sound());
        if pool.health.failed(
            is_unanswered,
            has_sound_peer && paused < pools.len().div_ceil(2),
            Instant::now(),
        ) {
            warn!(upstream = %pool, "an upstream fails requests that others serve, and is passed over");
        }
    }

    fn pools(&self) -> Pools {
        let mut pools = Pools::new();
        self.hosts.iter().for_each(|host| pools.extend(host.pools().iter().cloned()));
        pools
    }
}
