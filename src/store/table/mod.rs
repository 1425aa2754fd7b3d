//! A bounded table of per-key state that gives up the least valuable keys first.
//!
//! Shards are small, so growing, sweeping or evicting stops one of them for microseconds however
//! large the table is. Entries lie in a dense vector, which costs far less memory per key than the
//! slack in a hash table would.

mod locked;
mod saved;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use hashbrown::HashTable;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

pub use self::locked::{LockedKey, LockedShard};
pub use self::saved::SavedTable;
use crate::algorithm::{Key, Timestamp, micros};

/// A full shard's index then has 2,048 places, with room for the spread between shards.
const KEYS_PER_SHARD: usize = 1536;
const MAX_SHARDS: usize = 4096;
/// About a page of entries.
const FEW_KEYS: usize = 64;
/// A full table evicts one in this many of a shard's keys, which spreads the cost of ranking them.
const EVICT_ONE_IN: usize = 16;
/// A sweep pauses after this many keys, which take a fraction of a millisecond.
const SWEEP_AT_ONCE: usize = 16 * 1024;
const SWEEP_PAUSE: Duration = Duration::from_millis(1);

/// A key that recovers within this time is not worth saving for the next start.
const TOO_BRIEF_TO_SAVE: Duration = Duration::from_secs(5);

/// Live keys by counter id.
pub type KeyCounts = HashMap<[u8; 8], usize>;

/// An `EvictionPriority` is held as its two fields, which saves its padding. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Entry<V> {
    key: Key,
    expires: Timestamp,
    /// Negative while the entry is unsaved. A field for that would take eight bytes.
    /// The sign of a saved one means nothing.
    slope: f32,
    value: V,
}

impl<V> Entry<V> {
    fn expired(key: Key) -> Self
    where
        V: Default,
    {
        Self { key, expires: Timestamp::EPOCH, slope: 0.0, value: V::default() }
    }

    fn priority(&self, now: Timestamp) -> f32 {
        self.slope.abs() * micros(self.expires.since(now)) as f32
    }

    fn is_unsaved(&self) -> bool {
        self.slope.is_sign_negative()
    }

    /// What never expires is held by a request, which ends with the process.
    fn is_worth_saving(&self, now: Timestamp) -> bool {
        now + TOO_BRIEF_TO_SAVE < self.expires && self.expires < Timestamp::NEVER
    }
}

pub struct Shard<V> {
    entries: Vec<Entry<V>>,
    index: HashTable<u32>,
    /// The most entries that there have been, and so how much of their room is resident.
    peak: usize,
    /// `None` unless the table is being saved.
    changes: Option<Changes>,
}

/// What a shard has to save next.
#[derive(Default)]
struct Changes {
    has_unsaved_entries: bool,
    /// The keys whose entries were dropped while they were unsaved.
    dropped: Vec<Key>,
}

impl<V> Shard<V> {
    fn position(&self, key: Key, hash: u64) -> Option<usize> {
        let found = self.index.find(hash, |&position| self.entries[position as usize].key == key);
        found.map(|&position| position as usize)
    }

    fn note_change(&mut self, position: usize) {
        if let Some(changes) = &mut self.changes {
            let entry = &mut self.entries[position];
            (entry.slope, changes.has_unsaved_entries) = (-entry.slope.abs(), true);
        }
    }
}

pub struct Table<V> {
    shards: Box<[Mutex<Shard<V>>]>,
    /// Seeded at random, so that a caller cannot aim a flood at one shard.
    hasher: RandomState,
    len: AtomicUsize,
    max_keys: usize,
}

impl<V: Default> Table<V> {
    pub fn new(max_keys: usize) -> Self {
        let shard = |_| {
            Mutex::new(Shard {
                entries: Vec::new(),
                index: HashTable::new(),
                peak: 0,
                changes: None,
            })
        };
        let shards = (0..(max_keys / KEYS_PER_SHARD).clamp(1, MAX_SHARDS)).map(shard).collect();
        Self { shards, hasher: RandomState::default(), len: AtomicUsize::new(0), max_keys }
    }

    /// Drops what has expired, and counts what is left.
    pub async fn sweep(&self, now: Timestamp) -> KeyCounts {
        let (mut counts, mut since_pause) = (KeyCounts::default(), 0);
        for shard in &self.shards {
            if since_pause >= SWEEP_AT_ONCE {
                // A worker may be waiting for this core.
                sleep(SWEEP_PAUSE).await;
                since_pause = 0;
            }
            let shard = &mut *shard.lock();
            since_pause += shard.entries.len();
            self.retain(shard, |entry| entry.expires > now);
            for run in shard.entries.chunk_by(|a, b| a.key.limit == b.key.limit) {
                *counts.entry(run[0].key.limit).or_default() += run.len();
            }
        }
        counts
    }

    /// Calls `visit` for each live key of one shard, and removes those for which it returns
    /// `false`. Returns `None` if there is no such shard.
    pub fn retain_shard(
        &self,
        shard: usize,
        now: Timestamp,
        mut visit: impl FnMut(Key, &V) -> bool,
    ) -> Option<()> {
        let shard = &mut *self.shards.get(shard)?.lock();
        for position in 0..shard.entries.len() {
            let entry = &mut shard.entries[position];
            if entry.expires > now && !visit(entry.key, &entry.value) {
                entry.expires = now;
                shard.note_change(position);
            }
        }
        self.retain(shard, |entry| entry.expires > now);
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    fn shard_of(&self, hash: u64) -> usize {
        // A shard's index uses the lowest and the highest bits.
        (hash >> 24) as u32 as usize % self.shards.len()
    }

    /// Adds an entry that has already expired, and returns its position.
    fn insert(&self, shard: &mut Shard<V>, key: Key, hash: u64, now: Timestamp) -> usize {
        if self.len.fetch_add(1, Relaxed) >= self.max_keys {
            self.evict(shard, now);
        }

        let Shard { entries, index, .. } = shard;
        let position = entries.len();
        if position == entries.capacity() && position >= FEW_KEYS {
            // Room costs nothing until it is used, whereas growing in steps would leave each
            // outgrown block with the allocator.
            let share = self.max_keys / self.shards.len();
            let wanted = share.min(2 * KEYS_PER_SHARD).max(position);
            entries.reserve_exact(wanted + wanted / 8 - position);
        }
        entries.push(Entry::expired(key));
        let rehash = |&position: &u32| self.hasher.hash_one(entries[position as usize].key);
        index.insert_unique(hash, position as u32, rehash);
        position
    }

    fn evict(&self, shard: &mut Shard<V>, now: Timestamp) {
        let mut ranking: Vec<_> =
            shard.entries.iter().map(|entry| (entry.priority(now), entry.key)).collect();
        if ranking.is_empty() {
            return;
        }

        let last = ranking.len() / EVICT_ONE_IN;
        let order = |a: &(f32, Key), b: &(f32, Key)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        let (_, &mut cutoff, _) = ranking.select_nth_unstable_by(last, order);
        self.retain(shard, |entry| order(&(entry.priority(now), entry.key), &cutoff).is_gt());
    }

    fn retain(&self, shard: &mut Shard<V>, keep: impl Fn(&Entry<V>) -> bool) {
        let Shard { entries, index, peak, changes } = shard;
        let before = entries.len();
        for dropped in entries.extract_if(.., |entry| !keep(entry)).filter(Entry::is_unsaved) {
            changes.iter_mut().for_each(|changes| changes.dropped.push(dropped.key));
        }
        if entries.len() == before {
            return;
        }

        self.len.fetch_sub(before - entries.len(), Relaxed);
        *peak = before.max(*peak);
        if entries.len() < *peak / 4 {
            entries.shrink_to_fit();
            *peak = 0;
        }

        *index = HashTable::with_capacity(entries.len());
        let hash = |&position: &u32| self.hasher.hash_one(entries[position as usize].key);
        for position in 0..entries.len() as u32 {
            index.insert_unique(hash(&position), position, hash);
        }
    }
}
