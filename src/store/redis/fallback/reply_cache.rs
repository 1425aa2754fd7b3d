//! Redis's last reply for each key. It refuses repeats without a call, is where an outage carries
//! on from, and is what Redis gets back if it loses its data.

use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use crate::algorithm::{CallerKey, Check, Key, LimitStatus, Quota, Share, Timestamp, Usage};
use crate::store::eviction::EvictionPriority;
use crate::store::redis::{Op, Operation, Reply};
use crate::store::table::{KeyCounts, SavedTable, Table};

/// How long a refusal is repeated, and so how late a change in Redis can be noticed.
const REFUSAL_TTL: Duration = Duration::from_secs(1);
/// One request asks again just before that, so that a flood does not all arrive at Redis at once.
const RENEW_AFTER: Duration = Duration::from_millis(900);
/// Nobody tells us when another instance frees a slot, so a refusal of slots starts out brief.
const FIRST_SLOT_REFUSAL_TTL: Duration = Duration::from_millis(100);
/// How long an outage goes by a refusal of slots.
const SLOT_ENTRY_TTL: Duration = Duration::from_secs(60);
/// How many combinations of limit and quota are shared between entries. Further ones are copied.
const INTERNED_CHECKS: usize = 4096;

/// Times are by our clock unless they say otherwise. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct CachedReply {
    /// When the reply arrived. Counting from here errs on the strict side.
    at: Timestamp,
    /// When the wait is over; `at` if there was none. For slots, when to ask Redis again.
    until: Timestamp,
    reset: Timestamp,
    redis_reset: Timestamp,
    remaining: u64,
    #[serde(skip)]
    unsaved: Unsaved,
}

/// Without these, an entry that was read from disk is neither repeated nor restored.
#[derive(Default)]
struct Unsaved {
    /// Has the limit, quota and ban that Redis was asked about. Entries share it, so its caller and cost mean nothing.
    check: Option<Arc<Check>>,
    /// The room that the request needed.
    need: u64,
    /// The slots that this instance held.
    held: u32,
    /// This instance has changed the key since.
    is_invalid: bool,
    is_being_renewed: bool,
    /// This instance's share has taken the usage in.
    is_adopted: bool,
}

impl CachedReply {
    fn has_numbers_of(&self, check: &Check) -> bool {
        self.unsaved
            .check
            .as_ref()
            .is_some_and(|own| (own.quota, own.ban) == (check.quota, check.ban))
    }

    fn refusal(&self, wait: Duration) -> CacheLookup {
        let (remaining, reset) = (self.remaining, self.redis_reset);
        CacheLookup::Refused(LimitStatus {
            wait: Some(wait),
            delay: Duration::ZERO,
            remaining,
            reset,
        })
    }

    /// When there is room for `more` units than were refused: never too early, and for a bucket or
    /// a fixed window, on time.
    fn when_room_for(&self, more: u64, quota: Quota) -> Timestamp {
        match more {
            0 => self.until,
            // The wait of a free request is that of a ban, and says nothing of the bucket.
            _ if quota.algorithm().is_bucket() && self.unsaved.need > 0 => {
                self.reset.min(self.until + quota.rate().time_for(more))
            }
            _ => self.reset,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum CacheLookup {
    /// Redis has just refused this, and would do so again.
    Refused(LimitStatus),
    /// Only Redis knows whether it refuses, and for how long.
    MayRefuse,
    Miss,
}

pub struct ReplyCache {
    table: Table<CachedReply>,
    checks: Cache<([u8; 8], Quota, Option<Duration>), Arc<Check>>,
}

impl ReplyCache {
    pub fn new(max_keys: usize) -> Self {
        Self { table: Table::new(max_keys), checks: Cache::new(INTERNED_CHECKS.min(max_keys)) }
    }

    pub fn insert(
        &self,
        check: &Check,
        need: u64,
        status: LimitStatus,
        redis_now: Timestamp,
        now: Timestamp,
    ) {
        let (until, reset) =
            (now + status.wait.unwrap_or_default(), now + status.reset.since(redis_now));
        self.table.lock(check.count_key()).update(now, |entry| {
            let unsaved = Unsaved { check: self.intern(entry, check), need, ..Unsaved::default() };
            let (redis_reset, remaining) = (status.reset, status.remaining);
            *entry = CachedReply { at: now, until, reset, redis_reset, remaining, unsaved };
            (EvictionPriority::of(status, check, reset, now), ())
        });
    }

    /// For the reply to a settlement or a flush, whose wait is only that of a ban.
    pub fn insert_after_change(&self, check: &Check, reply: &Reply, now: Timestamp) {
        if let Some(status) = reply.status() {
            self.insert(check, 0, status, reply.now, now);
        }
    }

    /// Only refusals are kept, since slots come and go too fast to carry on from.
    pub fn insert_for_slots(&self, check: &Check, status: LimitStatus, held: u64, now: Timestamp) {
        if status.wait.is_none() {
            return self.table.forget(check.count_key());
        }
        self.table.lock(check.count_key()).update(now, |entry| {
            // The time doubles for a caller who keeps trying. On a key that strangers share, that
            // would leave all the slots to the instance that has them.
            let last = entry.until.since(entry.at);
            let keeps_trying = !entry.unsaved.is_invalid && now < entry.until + last;
            let ttl = match keeps_trying && check.is_tenant_or_narrower() {
                true if now < entry.until => last,
                true => REFUSAL_TTL.min(last * 2),
                false => FIRST_SLOT_REFUSAL_TTL,
            };
            let held = held.try_into().unwrap_or(u32::MAX);
            let unsaved = Unsaved { check: self.intern(entry, check), held, ..Unsaved::default() };
            let (reset, remaining) = (status.reset, status.remaining);
            *entry = CachedReply {
                at: now,
                until: now + ttl,
                reset,
                redis_reset: reset,
                remaining,
                unsaved,
            };
            // These are cheap to flood with, so they are evicted before any count.
            (EvictionPriority { expires: now + SLOT_ENTRY_TTL, slope: 0.0 }, ())
        });
    }

    pub fn look_up(&self, check: &Check, now: Timestamp) -> CacheLookup {
        let mut key = self.table.lock(check.count_key());
        let Some(entry) = key.get(now) else { return CacheLookup::Miss };
        let is_waiting = (entry.at..entry.until).contains(&now);
        let is_current = !entry.unsaved.is_invalid && entry.has_numbers_of(check);
        let fits = check.need() <= entry.remaining;

        if check.is_slot() {
            let is_refused = is_waiting && is_current && !fits;
            return if is_refused {
                entry.refusal(check.quota.rate().period())
            } else {
                CacheLookup::Miss
            };
        }
        if !is_waiting {
            let is_exhausted = entry.until == entry.at && !fits;
            return if is_exhausted { CacheLookup::MayRefuse } else { CacheLookup::Miss };
        }
        if !is_current {
            return CacheLookup::MayRefuse;
        }
        let Some(more) = check.need().checked_sub(entry.unsaved.need) else {
            return if fits && check.ban.is_none() {
                CacheLookup::Miss
            } else {
                CacheLookup::MayRefuse
            };
        };

        // Only the cheapest request renews, since its refusal answers for all the others.
        let is_due = more == 0 && now >= entry.at + RENEW_AFTER;
        if now >= entry.at + REFUSAL_TTL
            || (is_due && !replace(&mut entry.unsaved.is_being_renewed, true))
        {
            return CacheLookup::MayRefuse;
        }
        entry.refusal(entry.when_room_for(more, check.quota).since(now))
    }

    /// The last refusal may no longer hold.
    pub fn invalidate(&self, check: &Check, now: Timestamp) {
        if let Some(entry) = self.table.lock(check.count_key()).get(now) {
            entry.unsaved.is_invalid = true;
        }
    }

    pub fn contains(&self, check: &Check, now: Timestamp) -> bool {
        self.table.lock(check.count_key()).get(now).is_some()
    }

    /// The slots that this instance held, if Redis's last reply was a refusal.
    pub fn held_when_refused(&self, check: &Check, now: Timestamp) -> Option<u64> {
        let mut key = self.table.lock(check.count_key());
        let entry = key.get(now)?;
        entry.has_numbers_of(check).then_some(entry.unsaved.held.into())
    }

    /// Usage that would have given the last reply. Each reply gives it only once.
    pub fn take_usage(&self, check: &Check, share: Share, now: Timestamp) -> Option<Usage> {
        let mut key = self.table.lock(check.count_key());
        let CachedReply { at, until, reset, redis_reset, remaining, ref mut unsaved } =
            *key.get(now)?;
        if replace(&mut unsaved.is_adopted, true) {
            return None;
        }
        let wait = (until > at).then(|| until.since(at));
        let status = LimitStatus { wait, delay: Duration::ZERO, remaining, reset };
        let quota = share.stretch(check.quota);
        let mut usage = Usage::from_status(status, &Check { quota, ..check.clone() }, at);
        if quota == check.quota && quota.rate().is_whole_days() && redis_reset > now {
            usage.keep_window_until(redis_reset);
        }
        Some(usage)
    }

    /// Adds to `batch` what puts one shard back. Returns `None` if there is no such shard.
    pub fn restore_shard(
        &self,
        shard: usize,
        is_reachable: impl Fn(CallerKey) -> bool,
        lost_at: Timestamp,
        now: Timestamp,
        batch: &mut Vec<Op>,
    ) -> Option<()> {
        self.table.retain_shard(shard, now, |key, entry| {
            let Some(check) = entry.unsaved.check.as_deref().filter(|check| !check.is_slot())
            else {
                return true;
            };
            // `count_key` XORs the period into the caller, so doing that again gives the caller back.
            let mut check = Check { caller: key.caller, ..check.clone() };
            check.caller = check.count_key().caller;
            if !is_reachable(check.caller) {
                return true;
            }

            let used = check.quota.capacity().saturating_sub(entry.remaining);
            let answered_at = entry.redis_reset - entry.reset.since(entry.at);
            batch.push(Op::new(&check, Operation::Restore { used, answered_at, lost_at }));
            let ban_left = entry.until.min(entry.at + check.ban.unwrap_or_default()).since(now);
            if check.ban.is_some() && !ban_left.is_zero() {
                batch.push(Op::new(&check, Operation::Ban(ban_left)));
            }
            true
        })
    }

    pub fn forget(&self, key: Key) {
        self.table.forget(key);
    }

    pub fn saved_table(&self) -> &dyn SavedTable {
        &self.table
    }

    pub async fn sweep(&self, now: Timestamp) -> KeyCounts {
        self.table.sweep(now).await
    }

    fn intern(&self, entry: &mut CachedReply, check: &Check) -> Option<Arc<Check>> {
        if entry.has_numbers_of(check) {
            return entry.unsaved.check.take();
        }
        let numbers = (check.limit.hash(), check.quota, check.ban);
        self.checks.get(&numbers).or_else(|| {
            let new = Arc::new(check.clone());
            self.checks.insert(numbers, new.clone());
            Some(new)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::Rate;

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(millis: u64) -> Timestamp {
        Timestamp::from_micros(1_000_000_000 + millis * 1000)
    }

    fn check(burst: u64, cost: u64) -> Check {
        let quota = Quota::token_bucket(Rate::new(1, MINUTE).unwrap(), burst).unwrap();
        Check { cost, ..Check::new("a", CallerKey([1; 12]), quota) }
    }

    /// Redis, whose clock is an hour ahead, refuses at time zero with a wait of 20 seconds.
    fn refused(check: &Check) -> ReplyCache {
        let (cache, redis_now, wait) =
            (ReplyCache::new(10), at(3_600_000), Duration::from_secs(20));
        let reset = redis_now + MINUTE * 3 + wait;
        let status = LimitStatus { wait: Some(wait), delay: Duration::ZERO, remaining: 1, reset };
        cache.insert(check, check.need(), status, redis_now, at(0));
        cache
    }

    #[test]
    fn a_refusal_is_repeated_for_a_second_while_one_request_renews_it() {
        let cache = refused(&check(5, 2));
        let wait = |now| match cache.look_up(&check(5, 2), at(now)) {
            CacheLookup::Refused(status) => status.wait.map(|wait| wait.as_millis()),
            _ => None,
        };
        assert_eq!([500, 950, 950, 1000].map(wait), [Some(19_500), None, Some(19_050), None]);
    }

    #[test]
    fn a_refusal_is_not_repeated_for_a_cheaper_request_or_other_numbers() {
        let cache = refused(&check(5, 2));
        assert_eq!(cache.look_up(&check(5, 1), at(1)), CacheLookup::Miss);
        assert_eq!(cache.look_up(&check(9, 2), at(1)), CacheLookup::MayRefuse);
        assert_eq!(refused(&check(5, 3)).look_up(&check(5, 2), at(1)), CacheLookup::MayRefuse);
    }

    #[test]
    fn a_dearer_request_is_refused_with_its_own_wait() {
        let found = refused(&check(5, 2)).look_up(&check(5, 4), at(950));
        let CacheLookup::Refused(status) = found else { panic!("{found:?}") };
        assert_eq!(status.wait, Some(2 * MINUTE + Duration::from_millis(19_050)));
    }

    #[test]
    fn a_cached_reply_takes_64_bytes() {
        assert_eq!(size_of::<CachedReply>(), 64);
    }

    #[test]
    fn an_outage_carries_on_from_the_last_reply_to_the_microsecond() {
        let check = check(5, 2);
        let usage = refused(&check).take_usage(&check, Share::WHOLE, at(5000)).unwrap();
        let status = usage.peek(&check, at(5000));
        assert_eq!((status.remaining, status.wait), (1, Some(Duration::from_secs(15))));
    }

    #[test]
    fn a_caller_who_keeps_asking_for_slots_comes_to_one_call_a_second() {
        let check = Check::new("a", CallerKey([1; 12]), Quota::concurrency(5).unwrap());
        let wait = Some(Duration::from_secs(1));
        let refusal = LimitStatus { wait, delay: Duration::ZERO, remaining: 0, reset: at(1000) };
        let (cache, mut calls) = (ReplyCache::new(10), Vec::new());
        for now in (0..4000).step_by(10) {
            if cache.look_up(&check, at(now)) == CacheLookup::Miss {
                cache.insert_for_slots(&check, refusal, 0, at(now));
                calls.push(now);
            }
        }
        assert_eq!(calls, [0, 100, 300, 700, 1500, 2500, 3500]);
        cache.invalidate(&check, at(4000));
        assert_eq!(cache.look_up(&check, at(4000)), CacheLookup::Miss);
    }
}
