//! A table as bytes: entries in postcard's encoding, one after another.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Changes, Entry, Table};
use crate::algorithm::Timestamp;
use crate::store::eviction::EvictionPriority;

/// Encoding goes a shard at a time, so that no request waits long for its key.
pub trait SavedTable {
    fn shards(&self) -> usize;

    fn live_keys(&self, now: Timestamp) -> usize;

    /// Starts or stops noting which keys change. Either way, those noted so far are forgotten.
    fn track_changes(&self, on: bool);

    /// Appends the keys that have changed since the last call.
    fn encode_changed(&self, shard: usize, bytes: &mut Vec<u8>);

    /// Appends the keys that are worth saving.
    fn encode_all(&self, shard: usize, now: Timestamp, bytes: &mut Vec<u8>);

    /// Each entry replaces what the table has for its key.
    fn restore(&self, bytes: &[u8], now: Timestamp) -> postcard::Result<()>;
}

impl<V: Default + Serialize + DeserializeOwned> SavedTable for Table<V> {
    fn shards(&self) -> usize {
        self.shards.len()
    }

    fn live_keys(&self, now: Timestamp) -> usize {
        let live =
            |entries: &[Entry<V>]| entries.iter().filter(|entry| entry.expires > now).count();
        self.shards.iter().map(|shard| live(&shard.lock().entries)).sum()
    }

    fn track_changes(&self, on: bool) {
        for shard in &self.shards {
            let shard = &mut *shard.lock();
            shard.entries.iter_mut().for_each(|entry| entry.slope = entry.slope.abs());
            shard.changes = on.then(Changes::default);
        }
    }

    fn encode_changed(&self, shard: usize, bytes: &mut Vec<u8>) {
        let shard = &mut *self.shards[shard].lock();
        let Some(changes) = shard.changes.as_mut().map(std::mem::take) else { return };
        // An expired entry undoes what was saved of its key. If the key has been added again, its
        // new entry is written afterwards, and wins.
        changes.dropped.into_iter().for_each(|key| encode(&Entry::<V>::expired(key), bytes));
        if changes.has_unsaved_entries {
            for entry in shard.entries.iter_mut().filter(|entry| entry.is_unsaved()) {
                entry.slope = entry.slope.abs();
                encode(entry, bytes);
            }
        }
    }

    fn encode_all(&self, shard: usize, now: Timestamp, bytes: &mut Vec<u8>) {
        let shard = self.shards[shard].lock();
        let worth_saving = shard.entries.iter().filter(|entry| entry.is_worth_saving(now));
        worth_saving.for_each(|entry| encode(entry, bytes));
    }

    fn restore(&self, mut bytes: &[u8], now: Timestamp) -> postcard::Result<()> {
        while !bytes.is_empty() {
            let (Entry { key, expires, slope, value }, rest) = postcard::take_from_bytes(bytes)?;
            bytes = rest;
            if expires <= now || expires == Timestamp::NEVER {
                self.forget(key);
                continue;
            }
            self.lock(key).update(now, |own| {
                *own = value;
                (EvictionPriority { expires, slope }, ())
            });
        }
        Ok(())
    }
}

fn encode<V: Serialize>(entry: &Entry<V>, bytes: &mut Vec<u8>) {
    // Postcard fails only on a sequence of unknown length, and the saved types have none.
    let _ = postcard::to_io(entry, bytes);
}
