//! A map in Redis whose entries expire, and which every instance reads: the overrides and blocks.
//!
//! Each instance keeps a copy, which stands while Redis is away. Redis may come back empty, from a
//! snapshot, or as a replica that was behind, so the copy is merged with it entry by entry: the one
//! that was written later wins, and is put back if that is ours.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, cmd};

use super::persist::SavedMap;
use super::redis::RedisHandle;
use super::{StoreHandle, Unavailable};
use crate::algorithm::Timestamp;
use crate::clock;

const SCRIPT: &str = include_str!("../../lua/replicated_map.lua");
const MAX_ENTRIES: usize = 10_000;
const BRIEF: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub text: Arc<str>,
    /// By our clock.
    pub expires: Timestamp,
}

pub type Entries = BTreeMap<String, Entry>;

/// An entry as Redis has it, even after its end. Times are in milliseconds, by Redis's clock.
struct StoredEntry {
    stored: String,
    kept: u64,
    expires: u64,
    written: u64,
}

impl StoredEntry {
    /// `lua/replicated_map.lua` has the format.
    fn read(stored: String) -> Option<Self> {
        let times = stored.split_once(' ')?.0.split(':').map(|time| time.parse().ok());
        match times.collect::<Option<Vec<u64>>>()?[..] {
            [kept, expires, written] => Some(Self { stored, kept, expires, written }),
            [expires] => Some(Self { stored, kept: expires, expires, written: 0 }),
            _ => None,
        }
    }

    fn to_entry(&self, redis_now: u64) -> Entry {
        let text = self.stored.split_once(' ').map_or("", |(_, text)| text);
        let left = Duration::from_millis(self.expires.saturating_sub(redis_now));
        Entry { text: text.into(), expires: clock::now() + left }
    }
}

/// Adds to a saved copy the entries of another that were written later. Returns how many of them
/// could not be read.
pub fn keep_later(saved: &SavedMap, other: impl IntoIterator<Item = (String, String)>) -> usize {
    let (mut items, mut unreadable) = (BTreeMap::clone(&saved.items()), 0);
    for (name, stored) in other {
        let own = items.get(&name).cloned().and_then(StoredEntry::read);
        match StoredEntry::read(stored) {
            Some(entry) if own.is_some_and(|own| own.written > entry.written) => {}
            Some(entry) => _ = items.insert(name, entry.stored),
            None => unreadable += 1,
        }
    }
    saved.replace(items);
    unreadable
}

pub struct ReplicatedMap {
    store: StoreHandle,
    name: &'static str,
    copy: Mutex<OwnCopy>,
    saved: SavedMap,
}

#[derive(Default)]
struct OwnCopy {
    /// Redis's, if the copy is known to be the same as its map was.
    stamp: Option<String>,
    entries: BTreeMap<String, StoredEntry>,
    live: Arc<Entries>,
}

impl OwnCopy {
    /// Returns the names and entries that Redis lacks.
    fn merge(&mut self, fields: BTreeMap<String, String>, redis_now: u64) -> Vec<(String, String)> {
        let read = |(name, stored)| Some((name, StoredEntry::read(stored)?));
        let ours =
            std::mem::replace(&mut self.entries, fields.into_iter().filter_map(read).collect());

        let mut lost = Vec::new();
        for (name, entry) in ours {
            // A full map drops the entries that have ended, and those are not to fill it again.
            let until =
                if self.entries.len() < MAX_ENTRIES / 2 { entry.kept } else { entry.expires };
            let theirs = self.entries.get(&name);
            if theirs.map_or(until > redis_now, |theirs| theirs.written < entry.written) {
                lost.push((name.clone(), entry.stored.clone()));
                self.entries.insert(name, entry);
            }
        }
        let live =
            self.entries.iter().map(|(name, entry)| (name.clone(), entry.to_entry(redis_now)));
        self.live = Arc::new(live.collect());
        lost
    }
}

impl ReplicatedMap {
    /// The copy is kept on disk too, so that it stands through a restart with no Redis to ask.
    pub fn new(store: StoreHandle, name: &'static str, saved: SavedMap) -> Self {
        let mut copy = OwnCopy::default();
        copy.merge(BTreeMap::clone(&saved.items()), clock::now().unix_millis());
        Self { store, name, copy: Mutex::new(copy), saved }
    }

    /// As of the last [`Self::refresh`]. It is the same `Arc` until something changes.
    pub fn live(&self) -> Arc<Entries> {
        let (mut copy, now) = (self.copy.lock(), clock::now());
        if copy.live.values().any(|entry| entry.expires <= now) {
            Arc::make_mut(&mut copy.live).retain(|_, entry| entry.expires > now);
        }
        copy.live.clone()
    }

    /// A `span` of zero ends the entry.
    pub async fn put(&self, name: &str, text: &str, span: Duration) -> Result<(), Unavailable> {
        let StoreHandle::Redis(redis) = &self.store else {
            return self.put_in_copy(name, text, span);
        };
        let mut command = self.command(redis, "put");
        command.arg(fastrand::u64(..)).arg(most_entries(span));
        command.arg(name).arg(span.as_millis() as u64).arg(text);
        let stored = redis.fleet_query(&command).await?;
        self.insert(&mut self.copy.lock(), name, stored, text, span);
        Ok(())
    }

    /// Does the script's part without Redis. If there is one, it gets the entry once it answers.
    pub fn put_in_copy(&self, name: &str, text: &str, span: Duration) -> Result<(), Unavailable> {
        let (copy, now) = (&mut *self.copy.lock(), clock::now().unix_millis());
        // With no other copy, nothing could bring an ended entry back.
        let is_shared = self.store.redis().is_some();
        copy.entries.retain(|_, entry| now < if is_shared { entry.kept } else { entry.expires });
        let live = copy.entries.values().filter(|entry| entry.expires > now).count();
        let old = copy.entries.get(name);
        if live >= most_entries(span) && old.is_none() {
            return Err(Unavailable("there are too many already".into()));
        }

        let expires = now.saturating_add(span.as_millis() as u64);
        let (kept, written) =
            old.map_or((expires, now), |old| (old.kept.max(expires), now.max(old.written + 1)));
        self.insert(copy, name, format!("{kept}:{expires}:{written} {text}"), text, span);
        Ok(())
    }

    fn insert(&self, copy: &mut OwnCopy, name: &str, stored: String, text: &str, span: Duration) {
        copy.entries.extend(StoredEntry::read(stored).map(|entry| (name.into(), entry)));
        copy.stamp = None;
        self.save(copy);
        let entry = Entry { text: text.into(), expires: clock::now() + span };
        Arc::make_mut(&mut copy.live).insert(name.into(), entry);
    }

    pub async fn refresh(&self) -> Result<(), Unavailable> {
        let StoreHandle::Redis(redis) = &self.store else { return Ok(()) };
        let seen = self.copy.lock().stamp.clone();
        let mut command = self.command(redis, "read");
        command.arg(seen.as_deref().unwrap_or_default());
        let (redis_now, stamp, fields): (u64, String, _) = redis.fleet_query(&command).await?;
        if seen.as_ref() == Some(&stamp) {
            return Ok(());
        }

        let lost = {
            let copy = &mut *self.copy.lock();
            let lost = copy.merge(fields, redis_now);
            copy.stamp = lost.is_empty().then_some(stamp);
            self.save(copy);
            lost
        };
        if lost.is_empty() {
            return Ok(());
        }
        Ok(redis
            .fleet_query(self.command(redis, "restore").arg(fastrand::u64(..)).arg(lost))
            .await?)
    }

    fn save(&self, copy: &OwnCopy) {
        let item = |(name, entry): (&String, &StoredEntry)| (name.clone(), entry.stored.clone());
        self.saved.replace(copy.entries.iter().map(item).collect());
    }

    fn command(&self, redis: &RedisHandle, operation: &str) -> Cmd {
        let mut command = cmd("EVAL");
        command.arg(SCRIPT).arg(1).arg(redis.fleet_key(self.name)).arg(operation);
        command
    }
}

/// A brief entry is soon gone, and a full map must not hold up the news of a reset.
fn most_entries(span: Duration) -> usize {
    if span <= BRIEF { usize::MAX } else { MAX_ENTRIES }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_an_entry_is_put_back_for_as_long_as_the_entry_would_have_lasted() {
        for (redis_now, lost) in [(8999, 1), (9000, 0)] {
            let mut copy = OwnCopy::default();
            copy.merge([("block".into(), "9000:2000:2000 ".into())].into(), 2000);
            assert_eq!(copy.merge(BTreeMap::new(), redis_now).len(), lost);
        }
    }
}
