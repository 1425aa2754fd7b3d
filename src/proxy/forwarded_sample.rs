//! Notices a balancer that is taken for the client, because its own address is not trusted.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tracing::warn;

const SIZE: usize = 100;
const NEARLY_ALL: usize = 90;

/// The clients of a config's first forwarded requests.
#[derive(Default)]
pub struct ForwardedSample {
    clients: Mutex<Vec<IpAddr>>,
    is_full: AtomicBool,
}

impl ForwardedSample {
    pub fn note(&self, client: IpAddr) {
        if self.is_full.load(Relaxed) {
            return;
        }
        let mut clients = self.clients.lock();
        clients.push(client);
        if clients.len() != SIZE {
            return;
        }
        self.is_full.store(true, Relaxed);
        clients.sort_unstable();
        if clients.chunk_by(PartialEq::eq).any(|same| same.len() >= NEARLY_ALL) {
            warn!(
                "nearly all requests come from one forwarded address; if that is a balancer or a CDN \
                 that adds its own, list it in client.trusted_proxies, or all its clients share one limit"
            );
        }
    }
}
