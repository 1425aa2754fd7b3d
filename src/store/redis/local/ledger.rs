//! What this instance has admitted that Redis has not yet been told.
//!
//! After an outage, telling it keeps the next outage, and Redis itself, from handing out the same
//! allowance again. For partitioned limits, the answer shows what the fleet has left, so that an
//! instance which joins late does not bring a fresh share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::algorithm::{Check, Key, Outcome, Scope, Timestamp};
use crate::clock;
use crate::store::redis::failure::Miss;
use crate::store::redis::script::Operation;
use crate::store::redis::{Client, Shared};
use crate::store::table::Table;
use crate::store::worth::Worth;

const INTERVAL: Duration = Duration::from_secs(1);
/// Between payments, however often one is hurried.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// After an outage, the time that every instance has to reconnect and pay.
const CATCHING_UP: Duration = Duration::from_secs(1);
/// Payments under way at once.
const BATCH: usize = 512;

struct Debt {
    check: Check,
    units: u64,
}

pub struct Ledger {
    debts: Table<Option<Box<Debt>>>,
    hurried: Notify,
    /// When a server last came back, in microseconds.
    resumed: AtomicU64,
}

impl Ledger {
    pub fn new(max_keys: usize) -> Self {
        Self { debts: Table::new(max_keys), hurried: Notify::new(), resumed: AtomicU64::new(0) }
    }

    pub fn forget(&self, key: Key) {
        self.debts.forget(key);
    }

    /// Notes that a server has come back.
    pub fn resume(&self, now: Timestamp) {
        self.resumed.store(now.as_micros(), Relaxed);
        self.hurried.notify_one();
    }

    /// Whether Redis may not have heard yet of all that the fleet admitted without it.
    pub fn is_catching_up(&self, now: Timestamp) -> bool {
        let resumed = Timestamp::from_micros(self.resumed.load(Relaxed));
        (resumed..resumed + CATCHING_UP).contains(&now)
    }

    pub fn owe(&self, shared: &Shared, check: &Check, units: u64, now: Timestamp) {
        let Some(portion) = shared.fleet.share().of(check).filter(|_| units > 0) else { return };
        let outcome = shared.local.peek(&portion.check, now);
        // What has come back meanwhile is owed no longer.
        let in_use = (portion.check.quota.capacity() - outcome.remaining).div_ceil(portion.scale);

        let fresh = self.debts.lock([check.count_key()]).update(0, now, |debt| {
            let fresh = debt.is_none();
            let debt =
                debt.get_or_insert_with(|| Box::new(Debt { check: check.clone(), units: 0 }));
            debt.units = debt.units.saturating_add(units).min(in_use);
            (Worth::of(outcome, &portion.check, outcome.reset, now), fresh)
        });

        let unheard_of = || check.scope == Scope::Partitioned && !shared.heard.knows(check, now);
        if fresh && (self.is_catching_up(now) || unheard_of()) {
            self.hurried.notify_one();
        }
    }

    pub async fn keep_paying(&self, client: &Client) {
        loop {
            let _ = timeout(INTERVAL, self.hurried.notified()).await;
            if self.pay(client).await {
                sleep(MIN_INTERVAL).await;
            }
        }
    }

    /// Returns whether there was anything to pay.
    pub async fn pay(&self, client: &Client) -> bool {
        if self.debts.is_empty() || !client.links.reaches_any() {
            return false;
        }

        let payable = |debt: &Option<Box<Debt>>| {
            debt.as_ref().is_some_and(|debt| client.links.reaches(debt.check.caller))
        };
        let mut debts = self.debts.take_if(payable, clock::now()).flatten().flatten().peekable();
        while debts.peek().is_some() {
            let batch: Vec<_> = debts.by_ref().take(BATCH).collect();
            join_all(batch.iter().map(|debt| self.pay_one(client, debt))).await;
        }
        true
    }

    async fn pay_one(&self, client: &Client, Debt { check, units }: &Debt) {
        let shared = &*client.shared;
        match client.send(check, Operation::Absorb(*units)).await {
            Ok(Ok(reply)) => {
                for outcome in reply.outcomes.into_iter().flatten() {
                    shared.heard.remember_change(check, outcome, reply.now, clock::now());
                    keep_within_fleet(shared, check, outcome, clock::now());
                }
            }
            Ok(Err(Miss::Unsent)) => self.owe(shared, check, *units, clock::now()),
            // It may have arrived, and is not paid twice.
            _ => {}
        }
    }
}

/// Cuts this instance's share down to what the whole fleet has left, if that is less.
fn keep_within_fleet(shared: &Shared, check: &Check, fleet: Outcome, now: Timestamp) {
    let portion = shared.fleet.share().of(check);
    let Some(portion) = portion.filter(|_| check.scope == Scope::Partitioned) else { return };

    let ours = shared.local.peek(&portion.check, now).remaining / portion.scale;
    let excess = ours.saturating_sub(fleet.remaining);
    if excess > 0 {
        shared.local.add(&portion.check, excess * portion.scale, now);
    }
}
