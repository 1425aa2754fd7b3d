//! Counts kept in this process.

use std::cmp::Ordering;

use smallvec::SmallVec;

use super::charge::{Charge, ChargedIn, admits};
use super::eviction::EvictionPriority;
use super::table::{KeyCounts, LockedKey, LockedShard, SavedTable, Table};
use crate::algorithm::{Check, Key, LimitStatus, Timestamp, Usage};

type Statuses = SmallVec<[LimitStatus; 4]>;

pub struct MemoryStore {
    table: Table<Usage>,
}

impl MemoryStore {
    pub fn new(max_keys: usize) -> Self {
        Self { table: Table::new(max_keys) }
    }

    /// Charges all of `checks` or none, and gives the status of each.
    pub fn charge(&self, checks: &[impl AsRef<Check>], now: Timestamp) -> Statuses {
        self.decide(checks, true, now)
    }

    pub(super) fn charge_request(&self, charges: &mut [Charge], now: Timestamp) {
        if let [charge] = charges {
            // Most requests have one check, which needs no lists.
            let (check, key) = (&charge.check, &mut self.table.lock(charge.check.key()));
            let fits = read(key, now, |usage| usage.fits(check, now));
            charge.decide(apply(key, check, fits, true, now));
        } else {
            let statuses = self.charge(charges, now);
            charges.iter_mut().zip(statuses).for_each(|(charge, status)| charge.decide(status));
        }
        if admits(charges) {
            charges.iter_mut().for_each(|charge| charge.open(ChargedIn::Memory));
        }
    }

    /// Unless `admissible`, the request has been refused elsewhere: this spends nothing, but still
    /// finds the waits and starts the bans.
    pub(super) fn decide(
        &self,
        checks: &[impl AsRef<Check>],
        admissible: bool,
        now: Timestamp,
    ) -> Statuses {
        let checks = checks.iter().map(AsRef::as_ref);
        let mut keys = self.table.lock_all(checks.clone().map(Check::key));
        let fit = |(nth, check)| read(&mut keys.nth(nth), now, |usage| usage.fits(check, now));
        let fits: SmallVec<[bool; 8]> = checks.clone().enumerate().map(fit).collect();
        let is_admitted =
            admissible && checks.clone().zip(&fits).all(|(check, &fits)| fits || !check.enforced);

        let mut statuses = Statuses::new();
        for (nth, (check, fits)) in checks.zip(fits).enumerate() {
            statuses.push(apply(&mut keys.nth(nth), check, fits, is_admitted, now));
        }
        statuses
    }

    pub(super) fn settle_charge(&self, charge: &mut Charge, cost: u64, now: Timestamp) {
        if charge.close().is_some() {
            self.settle(&charge.check, charge.reset(), cost, now);
        }
    }

    pub fn peek(&self, check: &Check, now: Timestamp) -> LimitStatus {
        read(&mut self.table.lock(check.key()), now, |usage| usage.peek(check, now))
    }

    /// Changes an earlier charge, whose reset was `reset`, to `cost`.
    pub fn settle(&self, check: &Check, reset: Timestamp, cost: u64, now: Timestamp) {
        match cost.cmp(&check.cost) {
            Ordering::Equal => {}
            Ordering::Less => {
                self.change(check, now, |usage| usage.refund(check.cost - cost, reset, check, now))
            }
            Ordering::Greater => self.add(check, cost - check.cost, now),
        }
    }

    /// Takes `units`, whether there is room or not.
    pub(super) fn add(&self, check: &Check, units: u64, now: Timestamp) {
        self.change(check, now, |usage| usage.spend(units, check, now));
    }

    /// Takes on usage that was counted elsewhere, unless what is counted here is more. A ban
    /// that began here ends, since it was only for running out of a share.
    pub(super) fn adopt(&self, check: &Check, elsewhere: Usage, now: Timestamp) {
        self.change(check, now, |usage| {
            usage.lift_ban();
            let (ours, theirs) = (usage.peek(check, now), elsewhere.peek(check, now));
            let is_enough = (theirs.remaining, ours.wait) >= (ours.remaining, theirs.wait);
            if is_enough && !usage.is_borrowed(check) {
                return ours;
            }
            usage.replace(elsewhere);
            theirs
        });
    }

    pub fn forget(&self, key: Key) {
        self.table.forget(key);
    }

    pub async fn sweep(&self, now: Timestamp) -> KeyCounts {
        self.table.sweep(now).await
    }

    pub(super) fn saved_table(&self) -> &dyn SavedTable {
        &self.table
    }

    fn change(&self, check: &Check, now: Timestamp, how: impl FnOnce(&mut Usage) -> LimitStatus) {
        change(&mut self.table.lock(check.key()), check, now, how);
    }
}

/// Does to one key what has been decided for its check and for the whole request.
fn apply(
    key: &mut LockedKey<'_, Usage, impl LockedShard<Usage>>,
    check: &Check,
    fits: bool,
    is_admitted: bool,
    now: Timestamp,
) -> LimitStatus {
    if !fits {
        // Even with no ban to start, a refusal raises the key's eviction priority.
        change(key, check, now, |usage| usage.refuse(check, now))
    } else if is_admitted && check.cost > 0 {
        change(key, check, now, |usage| usage.spend(check.cost, check, now))
    } else {
        read(key, now, |usage| usage.peek(check, now))
    }
}

fn read<T>(
    key: &mut LockedKey<'_, Usage, impl LockedShard<Usage>>,
    now: Timestamp,
    how: impl FnOnce(&Usage) -> T,
) -> T {
    match key.get(now) {
        Some(usage) => how(usage),
        None => how(&Usage::default()),
    }
}

fn change(
    key: &mut LockedKey<'_, Usage, impl LockedShard<Usage>>,
    check: &Check,
    now: Timestamp,
    how: impl FnOnce(&mut Usage) -> LimitStatus,
) -> LimitStatus {
    key.update(now, |usage| {
        let status = how(usage);
        (EvictionPriority::of_usage(usage, status, check, now), status)
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::algorithm::{Algorithm, CallerKey, Quota, Rate};

    struct Limit(Check);

    impl Limit {
        fn new(name: &str, burst: u64, seconds_per_token: u64) -> Self {
            let rate = Rate::new(1, Duration::from_secs(seconds_per_token)).unwrap();
            Self(Check::new(name, CallerKey([0; 12]), Quota::token_bucket(rate, burst).unwrap()))
        }

        fn admits(&self, memory: &MemoryStore, caller: u64, now: u64) -> bool {
            let caller = CallerKey(std::array::from_fn(|i| caller.to_le_bytes()[i % 8]));
            let check = Check { caller, ..self.0.clone() };
            let answers = memory.charge(&[check], Timestamp::from_micros(now));
            answers[0].wait.is_none()
        }
    }

    fn live_keys(memory: &MemoryStore, now: u64) -> usize {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(memory.sweep(Timestamp::from_micros(now))).values().sum()
    }

    #[test]
    fn a_flood_on_a_slow_limit_does_not_free_a_silent_caller_of_a_fast_one() {
        let memory = MemoryStore::new(10_000);
        let (fast, slow) = (Limit::new("fast", 2, 10), Limit::new("slow", 100, 86_400));
        assert!(fast.admits(&memory, 0, 0) && fast.admits(&memory, 0, 0));
        assert!((1..=200_000).all(|caller| slow.admits(&memory, caller, caller)));
        assert!(!fast.admits(&memory, 0, 200_000));
        assert!((9_000..=10_000).contains(&live_keys(&memory, 200_000)));
    }

    #[test]
    fn a_key_that_one_request_exhausted_outlasts_a_flood_of_keys_with_room() {
        let memory = MemoryStore::new(100);
        let (once, roomy) = (Limit::new("once", 1, 3600), Limit::new("roomy", 5, 3600));
        assert!(once.admits(&memory, 0, 0));
        assert!((2..10_000).all(|request| roomy.admits(&memory, request / 2, request)));
        assert!(!once.admits(&memory, 0, 10_000));
    }

    #[test]
    fn a_key_that_is_nearly_spent_outlasts_a_flood_of_keys_that_one_request_exhausts() {
        let memory = MemoryStore::new(100);
        let (ten, once) = (Limit::new("ten", 10, 3600), Limit::new("once", 1, 3600));
        assert!((0..9).all(|_| ten.admits(&memory, 0, 0)));
        assert!((1..5_000).all(|caller| once.admits(&memory, caller, caller)));
        assert!(ten.admits(&memory, 0, 5_000) && !ten.admits(&memory, 0, 5_000));
    }

    #[test]
    fn a_refused_caller_outlasts_a_flood_of_keys_that_are_just_as_empty() {
        let (memory, limit) = (MemoryStore::new(100), Limit::new("once", 1, 3600));
        assert!(limit.admits(&memory, 0, 0) && !limit.admits(&memory, 0, 1));
        assert!((1..5_000).all(|caller| limit.admits(&memory, caller, caller)));
        assert!(!limit.admits(&memory, 0, 5_000));
    }

    #[test]
    fn a_caller_who_spent_three_outlasts_a_flood_of_keys_that_one_request_exhausts() {
        let rate = Rate::new(3, Duration::from_secs(3600)).unwrap();
        let log = Quota::window(Algorithm::SlidingLog, rate).unwrap();
        // Shortly before each has room again.
        let limits = [
            (Limit::new("thrice", 3, 1200), 1190),
            (Limit(Check::new("log", CallerKey([0; 12]), log)), 3590),
        ];
        for (thrice, seconds) in limits {
            let (memory, once) = (MemoryStore::new(100), Limit::new("once", 1, 3600));
            assert!((0..3).all(|_| thrice.admits(&memory, 0, 0)));
            let now = seconds * 1_000_000;
            assert!((1..5_000).all(|caller| once.admits(&memory, caller, now)));
            assert!(!thrice.admits(&memory, 0, now));
        }
    }

    #[test]
    fn a_request_under_another_period_does_not_expose_an_exhausted_key_to_a_flood() {
        let [daily, pro] = [(3, 86_400), (5, 1)].map(|(count, seconds)| {
            let rate = Rate::new(count, Duration::from_secs(seconds)).unwrap();
            let quota = Quota::window(Algorithm::FixedWindow, rate).unwrap();
            Limit(Check::new("a", CallerKey([0; 12]), quota))
        });
        let memory = MemoryStore::new(100);
        assert!((0..3).all(|_| daily.admits(&memory, 0, 0)) && pro.admits(&memory, 0, 0));
        assert!((1..5_000).all(|caller| daily.admits(&memory, caller, 0)));
        assert!(!daily.admits(&memory, 0, 0));
    }

    #[test]
    fn nothing_is_evicted_below_the_bound() {
        let (memory, limit) = (MemoryStore::new(10_000), Limit::new("once", 1, 3600));
        assert!((0..10_000).all(|caller| limit.admits(&memory, caller, 0)));
        assert!((0..10_000).all(|caller| !limit.admits(&memory, caller, 0)));
    }

    #[test]
    fn a_key_is_forgotten_once_it_has_recovered() {
        let (memory, limit) = (MemoryStore::new(10), Limit::new("slow", 5, 1));
        assert!(limit.admits(&memory, 0, 0));
        assert_eq!(live_keys(&memory, 999_999), 1);
        assert_eq!(live_keys(&memory, 1_000_000), 0);
    }
}
