//! Tells operators about outages: in the log once, and in metrics always.

use std::sync::Once;
use std::time::Instant;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry};
use tracing::{info, warn};

use super::Failure;
use crate::algorithm::OnFailure;

pub struct Health {
    /// How many workers' links are down, and since when the first of them has been.
    down: Mutex<Option<(usize, Instant)>>,
    unreadable: Once,
    up: IntGauge,
    errors: IntCounterVec,
    fallbacks: [IntCounter; 3],
}

impl Health {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let up = IntGauge::new("store_up", "Whether decisions are being made in Redis.")?;
        let errors = Opts::new("store_errors_total", "Failed calls and connections to Redis.");
        let errors = IntCounterVec::new(errors, &["kind"])?;
        let fallbacks = Opts::new("fallback_decisions_total", "Decisions made without Redis.");
        let fallbacks = IntCounterVec::new(fallbacks, &["mode"])?;
        registry.register(Box::new(up.clone()))?;
        registry.register(Box::new(errors.clone()))?;
        registry.register(Box::new(fallbacks.clone()))?;

        // A series that starts at zero shows its first increase.
        for kind in Failure::KINDS.into_iter().chain(["unreadable"]) {
            errors.with_label_values(&[kind]);
        }
        let fallbacks =
            ["local", "open", "closed"].map(|mode| fallbacks.with_label_values(&[mode]));
        up.set(1);
        Ok(Self { down: Mutex::new(None), unreadable: Once::new(), up, errors, fallbacks })
    }

    pub fn count(&self, failure: &Failure) {
        self.errors.with_label_values(&[failure.kind()]).inc();
    }

    pub fn link_lost(&self, failure: &Failure) {
        let mut down = self.down.lock();
        let (links, _) = down.get_or_insert_with(|| {
            warn!(cause = %failure, "Redis is unavailable; limits follow on_failure until it is back");
            self.up.set(0);
            (0, Instant::now())
        });
        *links += 1;
    }

    pub fn link_restored(&self) {
        let mut down = self.down.lock();
        match &mut *down {
            Some((1, since)) => {
                info!(after = ?since.elapsed(), "Redis is back; counts are shared again");
                self.up.set(1);
                *down = None;
            }
            Some((links, _)) => *links -= 1,
            None => {}
        }
    }

    pub fn fell_back(&self, mode: OnFailure) {
        let [local, open, closed] = &self.fallbacks;
        match mode {
            OnFailure::Local => local.inc(),
            OnFailure::Open => open.inc(),
            OnFailure::Closed => closed.inc(),
        }
    }

    pub fn met_unreadable_value(&self) {
        self.errors.with_label_values(&["unreadable"]).inc();
        self.unreadable.call_once(|| {
            warn!(
                "a Redis key under our prefix holds a foreign value; its requests follow on_failure"
            );
        });
    }
}
