//! Holds back lookups that come to nothing, so that invented keys cannot flood the application.

use std::net::IpAddr;
use std::time::Duration;

use quick_cache::unsync::Cache;
use tokio::time::Instant;

const PER_ADDRESS: Pace = Pace { burst: 20, interval: Duration::from_secs(1) };
const OVERALL: Pace = Pace { burst: 500, interval: Duration::from_millis(10) };

struct Pace {
    burst: u32,
    interval: Duration,
}

impl Pace {
    /// When the allowance is whole again after one more; `None` if there is none to take.
    fn take(&self, whole_at: Instant, now: Instant) -> Option<Instant> {
        let then = whole_at.max(now) + self.interval;
        (then <= now + self.interval * self.burst).then_some(then)
    }
}

/// When each allowance is whole again.
#[derive(Debug)]
pub struct Pacer {
    by_address: Cache<IpAddr, Instant>,
    overall: Instant,
}

impl Pacer {
    pub fn new(addresses: usize) -> Self {
        Self { by_address: Cache::new(addresses), overall: Instant::now() }
    }

    /// Takes from both the address's allowance and everyone's, or from neither.
    pub fn admit(&mut self, address: IpAddr, now: Instant) -> bool {
        let own = self.by_address.get(&address).copied().unwrap_or(now);
        let (Some(own), Some(overall)) =
            (PER_ADDRESS.take(own, now), OVERALL.take(self.overall, now))
        else {
            return false;
        };
        self.by_address.insert(address, own);
        self.overall = overall;
        true
    }

    /// For a lookup that found a real key.
    pub fn refund(&mut self, address: IpAddr) {
        self.overall -= OVERALL.interval;
        if let Some(mut whole_at) = self.by_address.get_mut(&address) {
            *whole_at -= PER_ADDRESS.interval;
        }
    }
}
