//! One upstream, and the addresses that its name stands for just now.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::join_all;
use tokio::net::lookup_host;
use tokio::time::{Instant, timeout};
use tracing::warn;

use super::connection::Address;
use super::pool::Pool;
use super::{Origin, Target, health_check};
use crate::proxy::write_batch::WriteBatcher;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Host {
    target: Target,
    workers: usize,
    pools: ArcSwap<Vec<Arc<Pool>>>,
    unresolved: AtomicBool,
}

impl Host {
    pub fn new(target: Target, workers: usize) -> Self {
        Self { target, workers, pools: ArcSwap::default(), unresolved: false.into() }
    }

    pub(super) fn pools(&self) -> Guard<Arc<Vec<Arc<Pool>>>> {
        self.pools.load()
    }

    /// While the name does not resolve, its last addresses stand.
    pub async fn resolve(&self) {
        let origin = &self.target.origin;
        let port = match origin {
            Origin::Tcp { port, .. } => *port,
            Origin::Unix(path) => return self.move_to([Address::Unix(path.clone())]),
        };
        let lookup = timeout(LOOKUP_TIMEOUT, lookup_host((origin.host(), port))).await;
        match lookup.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(addresses) => {
                let mut addresses: Vec<SocketAddr> = addresses.collect();
                addresses.sort_unstable();
                addresses.dedup();
                self.move_to(addresses.into_iter().map(Address::Tcp));
                self.unresolved.store(false, Relaxed);
            }
            Err(error) if !self.unresolved.swap(true, Relaxed) => {
                warn!(upstream = %origin, %error, "cannot resolve the upstream's name");
            }
            Err(_) => {}
        }
    }

    /// An address that has gone gets no more requests, and its connections close as they finish.
    fn move_to(&self, addresses: impl IntoIterator<Item = Address>) {
        let old = self.pools.load();
        let pool = |address| match old.iter().find(|pool| pool.address == address) {
            Some(kept) => kept.clone(),
            None => Arc::new(Pool::new(self.target.clone(), address, self.workers)),
        };
        self.pools.store(Arc::new(addresses.into_iter().map(pool).collect()));
    }

    /// Set if none of its addresses works.
    pub fn problem(&self) -> Option<&'static str> {
        let mut problem = "has a name that does not resolve";
        for pool in self.pools().iter() {
            problem = pool.health.problem(Instant::now())?;
        }
        Some(problem)
    }

    /// Each with what is wrong with it. `localhost` often has one that never works, which is left out.
    pub fn addresses(&self) -> Vec<(String, Option<&'static str>)> {
        let may_hide = self.target.origin.host() == "localhost" && self.problem().is_none();
        let pools = self.pools();
        let all = pools
            .iter()
            .map(|pool| (pool.address.to_string(), pool.health.problem(Instant::now())));
        all.filter(|(_, problem)| !(may_hide && problem.is_some())).collect()
    }

    pub async fn probe(&self, write_batcher: &WriteBatcher, patience: Duration) {
        let pools = self.pools.load_full();
        join_all(pools.iter().map(|pool| pool.probe(write_batcher, patience))).await;
    }

    pub async fn check_health(&self, write_batcher: &WriteBatcher) {
        let (Some(path), pools) = (&self.target.health_check, self.pools.load_full()) else {
            return;
        };
        join_all(pools.iter().map(|pool| health_check::run(pool, path, write_batcher))).await;
    }

    pub fn close_idle(&self) {
        self.pools().iter().for_each(|pool| pool.close_idle(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_name_keeps_the_pools_that_stay_and_drops_the_rest() {
        let host = Host::new(
            Target { origin: "http://app".parse().unwrap(), trust: None, health_check: None },
            1,
        );
        let at = |last: u8| Address::Tcp(([127, 0, 0, last], 80).into());
        host.move_to([at(1), at(2)]);
        let [gone, kept] = [0, 1].map(|nth| Arc::downgrade(&host.pools()[nth]));

        host.move_to([at(2), at(3)]);
        let addresses: Vec<_> = host.pools().iter().map(|pool| pool.address.clone()).collect();
        assert_eq!(addresses, [at(2), at(3)]);
        assert!(gone.upgrade().is_none() && kept.upgrade().is_some());
    }
}
