//! The work that one handle does for the whole instance, from its start to its stop.

use std::convert::Infallible;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::RedisHandle;
use crate::clock;
use crate::store::redis::CallError;
use crate::store::redis::fallback::{Flush, TICK};

impl RedisHandle {
    /// Follows the topology, and flushes whenever that is due.
    pub async fn run_background(&self) -> Infallible {
        let transport = &self.store.transport;
        let flush_loop = async {
            loop {
                sleep(TICK).await;
                transport.health.update(|| self.store.fallback.is_catching_up());
                if let Some(flush) = self.store.fallback.start_flush(clock::now()) {
                    self.flush(flush).await;
                }
            }
        };
        tokio::join!(flush_loop, transport.topology.follow(&transport.health)).0
    }

    /// Tells Redis of the usage that it has not heard of yet.
    pub async fn flush_now(&self) {
        self.flush(self.store.fallback.start_flush_now()).await;
    }

    pub fn drop_unflushed(&self) {
        self.store.fallback.drop_unflushed(clock::now());
    }

    /// For a stop: returns when Redis has heard of every charge and refund.
    pub async fn finish_settling(&self) {
        self.store.settling.close();
        self.store.settling.wait().await;
        self.flush_now().await;
    }

    async fn flush(&self, mut flush: Flush) {
        let fallback = &self.store.fallback;
        let is_reachable = |caller| self.router.reaches(self.hash_slot(caller));
        while self.router.reaches_any() {
            let batch = fallback.next_batch(&mut flush, is_reachable, clock::now());
            if batch.is_empty() {
                return;
            }
            let results = join_all(batch.iter().map(|op| self.call_one(op))).await;
            for (op, result) in batch.into_iter().zip(results) {
                if result.is_err() {
                    flush.on_failure();
                }
                if let Err(CallError::Late(pending)) = result {
                    let fallback = fallback.clone();
                    tokio::spawn(async move {
                        fallback.on_flushed(op, &pending.wait().await, clock::now())
                    });
                } else {
                    fallback.on_flushed(op, &result, clock::now());
                }
            }
        }
    }
}
