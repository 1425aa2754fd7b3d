//! The fallback's state, and the events that concern the whole instance.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::catch_up::CatchUp;
use super::membership::{HeartbeatReply, Membership, Phase};
use super::reply_cache::ReplyCache;
use super::write_behind::WriteBehind;
use crate::algorithm::{Check, Key, LimitStatus, Scope, Share, Timestamp};
use crate::store::redis::Marker;
use crate::store::{KeyCounts, MemoryStore, SavedTable};

/// How often to ask whether a heartbeat or a flush is due.
pub const TICK: Duration = Duration::from_millis(100);

pub struct Fallback {
    pub(super) replies: ReplyCache,
    /// Counts local and partitioned limits, shared ones during an outage, and our own slots.
    pub(super) memory: MemoryStore,
    pub(super) unflushed: WriteBehind,
    membership: Mutex<Membership>,
    catch_up: Mutex<CatchUp>,
    /// A copy of `catch_up.is_active()` that a request can read without a lock.
    is_catching_up: AtomicBool,
}

impl Fallback {
    /// `share` stands until Redis has listed the instances.
    pub fn new(id: String, share: Share, max_keys: usize) -> Self {
        Self {
            replies: ReplyCache::new(max_keys),
            memory: MemoryStore::new(max_keys),
            unflushed: WriteBehind::new(max_keys),
            membership: Mutex::new(Membership::new(id, share)),
            catch_up: Mutex::default(),
            is_catching_up: false.into(),
        }
    }

    /// This instance's place in the whole fleet.
    pub fn share(&self) -> Share {
        self.membership.lock().share()
    }

    /// Its place among the instances that have the check's limit.
    pub fn share_of(&self, check: &Check) -> Share {
        self.membership.lock().share_of(&check.limit)
    }

    pub fn is_catching_up(&self) -> bool {
        self.is_catching_up.load(Relaxed)
    }

    /// A server has shown its marker, and so is writable. Requests may go to it after this returns.
    /// Returns whether it has lost its data.
    pub fn on_marker(&self, marker: Marker, after_outage: bool, now: Timestamp) -> bool {
        self.with_catch_up(|catch_up| catch_up.on_marker(marker, after_outage, now))
    }

    /// The phase to announce, if a heartbeat is due.
    pub fn start_heartbeat(&self, now: Timestamp) -> Option<Phase> {
        self.with_catch_up(|catch_up| catch_up.start_heartbeat(now))
    }

    /// `reply` is `None` if the heartbeat failed.
    pub fn on_heartbeat(&self, reply: Option<&HeartbeatReply>, now: Timestamp) {
        let membership = &mut *self.membership.lock();
        membership.on_heartbeat(reply, now);
        if let Some(reply) = reply {
            let expected = membership.share().instances as usize - 1;
            let others = membership.others(reply);
            self.with_catch_up(|catch_up| catch_up.on_heartbeat(reply.now, others, expected, now));
        }
    }

    /// Whether Redis never hears of this check's usage.
    pub fn is_never_flushed(&self, check: &Check) -> bool {
        match check.scope {
            Scope::Local => true,
            Scope::Partitioned => check.is_slot() && self.share_of(check).can_partition(check),
            Scope::Shared => false,
        }
    }

    pub fn peek_in_memory(&self, check: &Check, now: Timestamp) -> LimitStatus {
        self.memory.peek(check, now)
    }

    pub fn forget(&self, key: Key) {
        self.memory.forget(key);
        self.replies.forget(key);
        self.unflushed.forget(key);
    }

    /// Redis's last replies are saved too, since it may be gone by the next start.
    pub fn saved_tables(&self) -> [(&'static str, &dyn SavedTable); 3] {
        [
            ("usage", self.memory.saved_table()),
            ("replies", self.replies.saved_table()),
            ("unreported", self.unflushed.saved_table()),
        ]
    }

    pub async fn sweep(&self, now: Timestamp) -> KeyCounts {
        let mut counts = self.replies.sweep(now).await;
        for (limit, keys) in self.memory.sweep(now).await {
            // The two tables mostly hold the same keys.
            let counted = counts.entry(limit).or_default();
            *counted = keys.max(*counted);
        }
        counts
    }

    /// Whether Redis has lost its data and the fleet is still putting it back.
    pub(super) fn is_restoring(&self) -> bool {
        self.is_catching_up() && self.catch_up.lock().follows_data_loss()
    }

    pub(super) fn with_catch_up<T>(&self, change: impl FnOnce(&mut CatchUp) -> T) -> T {
        let catch_up = &mut *self.catch_up.lock();
        let result = change(catch_up);
        self.is_catching_up.store(catch_up.is_active(), Relaxed);
        result
    }
}
