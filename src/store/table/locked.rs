//! Reads and changes the keys of a table while their shards are locked.

use std::hash::BuildHasher;
use std::ops::DerefMut;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::{Shard, Table};
use crate::algorithm::{Key, Timestamp};
use crate::store::eviction::EvictionPriority;

/// Holds a shard's lock, or borrows the shard from what does.
pub trait LockedShard<V>: DerefMut<Target = Shard<V>> {}

impl<V, S: DerefMut<Target = Shard<V>>> LockedShard<V> for S {}

pub struct LockedKey<'t, V, S> {
    table: &'t Table<V>,
    shard: S,
    key: Key,
    hash: u64,
    /// `None` if the shard has no entry for the key.
    position: Option<usize>,
}

pub struct LockedKeys<'t, V> {
    table: &'t Table<V>,
    keys: SmallVec<[(Key, u64); 4]>,
    guards: SmallVec<[(usize, MutexGuard<'t, Shard<V>>); 4]>,
}

impl<V: Default> Table<V> {
    pub fn lock(&self, key: Key) -> LockedKey<'_, V, MutexGuard<'_, Shard<V>>> {
        let hash = self.hasher.hash_one(key);
        LockedKey::new(self, self.shards[self.shard_of(hash)].lock(), key, hash)
    }

    pub fn lock_all(&self, keys: impl Iterator<Item = Key>) -> LockedKeys<'_, V> {
        let keys: SmallVec<_> = keys.map(|key| (key, self.hasher.hash_one(key))).collect();

        // A fixed order rules out deadlock.
        let mut order: SmallVec<[usize; 4]> =
            keys.iter().map(|&(_, hash)| self.shard_of(hash)).collect();
        order.sort_unstable();
        order.dedup();
        let guards = order.into_iter().map(|shard| (shard, self.shards[shard].lock())).collect();
        LockedKeys { table: self, keys, guards }
    }

    pub fn forget(&self, key: Key) {
        if let LockedKey { mut shard, position: Some(position), .. } = self.lock(key) {
            shard.entries[position].expires = Timestamp::EPOCH;
            shard.note_change(position);
        }
    }
}

impl<V: Default> LockedKeys<'_, V> {
    pub fn nth(&mut self, nth: usize) -> LockedKey<'_, V, &mut Shard<V>> {
        let (key, hash) = self.keys[nth];
        let wanted = self.table.shard_of(hash);
        let guard = self.guards.partition_point(|(shard, _)| *shard < wanted);
        LockedKey::new(self.table, &mut *self.guards[guard].1, key, hash)
    }
}

impl<'t, V: Default, S: LockedShard<V>> LockedKey<'t, V, S> {
    fn new(table: &'t Table<V>, shard: S, key: Key, hash: u64) -> Self {
        Self { table, position: shard.position(key, hash), shard, key, hash }
    }

    /// The value, unless it has expired.
    pub fn get(&mut self, now: Timestamp) -> Option<&mut V> {
        let entry = &mut self.shard.entries[self.position?];
        (entry.expires > now).then_some(&mut entry.value)
    }

    /// Changes the value, which starts as the default if it is new or expired.
    pub fn update<T>(
        &mut self,
        now: Timestamp,
        change: impl FnOnce(&mut V) -> (EvictionPriority, T),
    ) -> T {
        let Self { table, shard, key, hash, position } = self;
        let position = *position.get_or_insert_with(|| table.insert(shard, *key, *hash, now));
        let entry = &mut shard.entries[position];
        if entry.expires <= now {
            entry.value = V::default();
        }
        let may_be_saved = entry.is_worth_saving(now);
        let (priority, result) = change(&mut entry.value);
        (entry.expires, entry.slope) = (priority.expires, priority.slope.copysign(entry.slope));
        if may_be_saved || entry.is_worth_saving(now) {
            shard.note_change(position);
        }
        result
    }
}
