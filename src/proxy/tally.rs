//! Counts things that are held, such as connections, against a bound that can change.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub struct Tally(Arc<AtomicUsize>);

/// Counted until it is dropped.
pub struct Counted(Arc<AtomicUsize>);

impl Tally {
    pub fn add(&self) -> Counted {
        self.0.fetch_add(1, Relaxed);
        Counted(self.0.clone())
    }

    pub fn add_below(&self, bound: usize) -> Option<Counted> {
        let added =
            self.0.fetch_update(Relaxed, Relaxed, |count| (count < bound).then_some(count + 1));
        added.ok().map(|_| Counted(self.0.clone()))
    }

    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
