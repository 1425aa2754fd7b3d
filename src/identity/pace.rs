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
    /// How long it is until the allowance has room for `lookups`.
    fn wait(&self, whole_at: Instant, lookups: u32) -> Duration {
        let spent = whole_at.saturating_duration_since(Instant::now());
        (spent + self.interval * lookups).saturating_sub(self.interval * self.burst)
    }

    /// When the allowance is whole again after one more.
    fn take(&self, whole_at: Instant) -> Instant {
        whole_at.max(Instant::now()) + self.interval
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

    pub fn address_wait(&self, address: IpAddr, lookups: u32) -> Duration {
        let whole_at = self.by_address.get(&address);
        whole_at.map_or(Duration::ZERO, |&whole_at| PER_ADDRESS.wait(whole_at, lookups))
    }

    pub fn overall_wait(&self) -> Duration {
        OVERALL.wait(self.overall, 1)
    }

    /// Takes from both the address's allowance and everyone's.
    pub fn take(&mut self, address: IpAddr) {
        let own = self.by_address.get(&address).copied().unwrap_or_else(Instant::now);
        self.by_address.insert(address, PER_ADDRESS.take(own));
        self.overall = OVERALL.take(self.overall);
    }

    pub fn refund(&mut self, address: IpAddr) {
        self.overall -= OVERALL.interval;
        if let Some(mut whole_at) = self.by_address.get_mut(&address) {
            *whole_at -= PER_ADDRESS.interval;
        }
    }
}
