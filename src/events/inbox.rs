//! The events that requests have raised in the last moment.

use std::sync::LazyLock;

use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::{Event, EventKey};

/// Past this, an event is left for the caller's next request to raise again.
const MAX_WAITING: usize = 10_000;
const REMEMBERED: usize = 200_000;

pub struct EventInbox {
    waiting: Mutex<Vec<Event>>,
    /// Every request beyond a threshold raises its event again, and this is what makes that cheap.
    raised: LazyLock<Cache<EventKey, ()>>,
}

impl Default for EventInbox {
    fn default() -> Self {
        Self { waiting: Mutex::default(), raised: LazyLock::new(|| Cache::new(REMEMBERED)) }
    }
}

impl EventInbox {
    pub fn raise(&self, key: EventKey, event: impl FnOnce() -> Event) {
        if self.raised.get(&key).is_some() {
            return;
        }
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            waiting.push(event());
            self.raised.insert(key, ());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.lock().is_empty()
    }

    /// Gives everything to `save`, and keeps it if that fails.
    pub(super) fn drain<E>(&self, save: impl FnOnce(&[Event]) -> Result<(), E>) -> Result<(), E> {
        let taken = std::mem::take(&mut *self.waiting.lock());
        save(&taken).inspect_err(|_| self.waiting.lock().extend(taken))
    }
}
