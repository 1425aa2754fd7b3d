//! Decides a request with Redis.
//!
//! Usually that is one script call. When the checks live in several places (this instance, or
//! different Cluster slots), the narrowest is charged first and a later refusal gives it all back:
//! for a moment stricter, and never looser.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::{Instant, sleep};

use super::Shared;
use super::failure::Miss;
use super::leases::Leases;
use super::links::Links;
use super::patience::Patience;
use super::script::{Operation, Order, Orders, Reply};
use super::tab::{Group, Tab};
use crate::algorithm::{Check, Scope, Timestamp};
use crate::clock;
use crate::store::receipt::{Item, Via};
use crate::store::{Charged, Receipt, Store};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// One thread's way to Redis.
pub struct Client {
    pub(super) shared: Arc<Shared>,
    pub(super) links: Arc<Links>,
    leases: Leases,
}

impl Client {
    pub(in crate::store) async fn attach(shared: Arc<Shared>) -> Arc<Self> {
        let links = Arc::new(Links::open(shared.clone()).await);
        let client = Arc::new(Self { shared, links, leases: Leases::default() });
        let weak = Arc::downgrade(&client);
        tokio::spawn(async move {
            while let Some(client) = weak.upgrade() {
                client.links.tidy();
                for (check, held, at_most) in client.leases.due(Instant::now()) {
                    drop(client.send(
                        &check,
                        client.order(&check, Operation::Renew(held)).holding_at_most(at_most),
                    ));
                }
                drop(client);
                sleep(TIDY_INTERVAL).await;
            }
        });
        client
    }

    /// The work that one client does for the whole instance. Never returns.
    pub async fn keep_house(&self) {
        let Shared { settings, topology, health, fleet, ledger, .. } = &*self.shared;
        tokio::join!(
            topology.follow(settings, health),
            fleet.keep_up(self),
            ledger.keep_paying(self)
        );
    }

    /// Announces this instance, and learns of the others.
    pub async fn join(&self) {
        self.shared.fleet.beat(self).await;
    }

    pub async fn leave(&self) {
        self.shared.ledger.pay(self).await;
        self.shared.fleet.leave(self).await;
    }

    pub(in crate::store) async fn charge(self: &Arc<Self>, checks: &[Check]) -> Charged {
        if !checks.iter().any(Check::is_slot) {
            return self.decide(checks).await;
        }
        // If the client leaves meanwhile, this still runs, and dropping its receipt frees the slots.
        let (client, checks) = (self.clone(), checks.to_vec());
        tokio::spawn(async move { client.decide(&checks).await }).await.unwrap_or_default()
    }

    async fn decide(self: &Arc<Self>, checks: &[Check]) -> Charged {
        let (shared, now) = (&*self.shared, clock::now());
        let mut tab = Tab::new(checks);
        let doubtful = shared.refuse_unasked(&mut tab, now);
        shared.charge_unshared(&mut tab, now);

        let (started, mut patience) = (Instant::now(), None);
        let held_back = shared.held_back(&tab, now);
        let mut stranded: SmallVec<[_; 2]> = held_back.iter().map(|&nth| (nth, true)).collect();
        let (mut groups, mut first) = (self.groups(&tab, &held_back), true);
        while let Some(mut group) = groups.pop() {
            let admissible = tab.admits();
            // Once the request is refused, Redis is asked only where the wait may be longer still.
            group.retain(|nth| admissible || doubtful.contains(nth));
            if group.is_empty() {
                continue;
            }
            let asking = self.ask(checks, &group, admissible, started);
            // The first call is timed by its link. Any others have what it leaves of the timeout.
            let is_first = std::mem::take(&mut first);
            let answer = if is_first && groups.is_empty() {
                asking.await
            } else {
                let left = || Patience::since(started, shared.settings.timeout);
                let patience = patience.get_or_insert_with(left);
                match is_first {
                    true => Box::pin(patience.watch(asking)).await,
                    false => Box::pin(patience.wait(asking)).await.unwrap_or(Err(Miss::Lost)),
                }
            };
            group.iter().for_each(|&nth| self.leases.answered(&checks[nth]));
            match answer {
                Ok(reply) => {
                    let whole =
                        group.len() == checks.len() && reply.outcomes.iter().all(Option::is_some);
                    stranded.extend(
                        self.record(&mut tab, &group, &reply, whole, now).map(|nth| (nth, false)),
                    );
                }
                // Some of the caller's keys have moved and some have not.
                Err(Miss::TryAgain) if group.len() > 1 => {
                    groups.extend(group.iter().map(|&nth| Group::from_slice(&[nth])))
                }
                // A call that may have run is never owed again.
                Err(miss) => {
                    stranded.extend(group.iter().map(|&nth| (nth, !matches!(miss, Miss::Lost))))
                }
            }
        }
        if !stranded.is_empty() {
            let known = tab.items.len();
            shared.fall_back(&mut tab, &stranded, clock::now());
            tab.items[known..].iter().for_each(|item| self.leases.hold(&item.check));
        }

        if !tab.admits() {
            tab.items.drain(..).for_each(|item| self.close(item, 0));
        }
        let open = !tab.items.is_empty();
        let receipt = open.then(|| Receipt::new(Store::Redis(self.clone()), tab.items)).flatten();
        Charged { answers: tab.answers, receipt }
    }

    /// The shared checks by slot, with the narrowest last.
    fn groups(&self, tab: &Tab<'_>, held_back: &Group) -> SmallVec<[Group; 1]> {
        let mut shared =
            tab.select(|nth, check| check.scope == Scope::Shared && !held_back.contains(&nth));
        if !self.shared.settings.is_cluster() {
            return [shared].into();
        }
        shared.sort_unstable_by_key(|&nth| tab.checks[nth].caller);
        let groups = shared.chunk_by(|&a, &b| tab.checks[a].caller == tab.checks[b].caller);
        let mut groups: SmallVec<[Group; 1]> = groups.map(Group::from_slice).collect();
        let breadth = |nth: &usize| (!tab.checks[*nth].enforced, tab.checks[*nth].breadth);
        groups.sort_by_key(|group| std::cmp::Reverse(group.iter().map(breadth).min()));
        groups
    }

    fn ask(
        &self,
        checks: &[Check],
        group: &Group,
        admissible: bool,
        started: Instant,
    ) -> impl Future<Output = Result<Reply, Miss>> + use<> {
        let order = |&nth: &usize| {
            let order = self.order(
                &checks[nth],
                if admissible { Operation::Charge } else { Operation::Refuse },
            );
            match self.leases.asking(&checks[nth]) {
                Some(at_most) => order.holding_at_most(at_most),
                None => order,
            }
        };
        self.links.ask(
            self.links.slot(checks[group[0]].caller),
            group.iter().map(order).collect(),
            started,
        )
    }

    /// Returns the checks whose keys could not be read. `whole` says that nothing else can refuse.
    fn record(
        &self,
        tab: &mut Tab<'_>,
        group: &Group,
        reply: &Reply,
        whole: bool,
        asked: Timestamp,
    ) -> impl Iterator<Item = usize> + use<> {
        let (shared, now, mut unreadable) = (&*self.shared, clock::now(), Group::new());
        for (&nth, outcome) in group.iter().zip(&reply.outcomes) {
            match *outcome {
                Some(outcome) if outcome.wait.is_some() && tab.checks[nth].is_slot() => {
                    shared.crowded.remember(&tab.checks[nth], outcome, asked, now);
                    tab.answer(nth, outcome);
                }
                Some(outcome) => {
                    shared.heard.remember(&tab.checks[nth], outcome, reply.now, now);
                    tab.answer(nth, outcome);
                }
                None => {
                    shared.health.met_unreadable_value();
                    unreadable.push(nth);
                }
            }
        }
        if tab.admits() {
            let checks = tab.checks;
            group
                .iter()
                .filter(|&&nth| !whole || checks[nth].settles)
                .for_each(|&nth| tab.spent(nth, Via::Redis));
            for item in tab
                .items
                .iter()
                .filter(|item| item.check.is_slot() && group.contains(&item.position))
            {
                self.leases.hold(&item.check);
                shared.local.add(&item.check, item.check.cost, now);
            }
        }
        unreadable.into_iter()
    }

    pub(in crate::store) fn close(self: &Arc<Self>, item: Item, cost: u64) {
        let (shared, check, now) = (&*self.shared, &item.check, clock::now());
        match &item.via {
            Via::Memory => shared.local.settle(check, item.mark, cost, now),
            Via::Share { portion, owed } => {
                shared.local.settle(
                    &portion.check,
                    item.mark,
                    cost.saturating_mul(portion.scale),
                    now,
                );
                if *owed && !check.is_slot() {
                    shared.ledger.owe(shared, check, cost, now);
                }
            }
            Via::Redis if check.is_slot() => shared.local.settle(check, item.mark, 0, now),
            Via::Redis => return self.settle(item, cost),
        }
        if let Some(at_most) = self.leases.release(check) {
            self.free(item, at_most, now);
        }
    }

    fn free(&self, Item { check, mark, .. }: Item, at_most: u64, now: Timestamp) {
        let order = self.order(&check, Operation::Refund(check.cost, mark));
        let (shared, answer) =
            (self.shared.clone(), self.call(&check, order.holding_at_most(at_most)));
        shared.crowded.release(&check, now);
        tokio::spawn(async move {
            let _ = answer.await;
            // Another worker may have been refused while this was on its way.
            shared.crowded.release(&check, clock::now());
        });
    }

    fn settle(self: &Arc<Self>, Item { check, mark, .. }: Item, cost: u64) {
        let operation = match cost.cmp(&check.cost) {
            Ordering::Equal => return,
            Ordering::Less => Operation::Refund(check.cost - cost, mark),
            Ordering::Greater => Operation::Add(cost - check.cost),
        };
        self.shared.heard.doubt(&check, clock::now());
        let (shared, answer) =
            (self.shared.clone(), self.send(&check, self.order(&check, operation)));
        tokio::spawn(async move {
            match (answer.await, operation) {
                (Ok(Ok(Reply { now, outcomes })), _) => {
                    outcomes.into_iter().flatten().for_each(|outcome| {
                        shared.heard.remember_change(&check, outcome, now, clock::now())
                    });
                }
                (Ok(Err(Miss::Unsent)), Operation::Add(units)) => {
                    shared.add_unheard(&check, units, clock::now())
                }
                _ => {}
            }
        });
    }

    pub(super) fn order(&self, check: &Check, operation: Operation) -> Order {
        Order::new(&self.shared.settings.prefix, check, operation)
    }

    /// Sends one order, and sees it through whether or not anyone waits.
    pub(super) fn send(
        &self,
        check: &Check,
        order: Order,
    ) -> tokio::task::JoinHandle<Result<Reply, Miss>> {
        tokio::spawn(self.call(check, order))
    }

    fn call(
        &self,
        check: &Check,
        order: Order,
    ) -> impl Future<Output = Result<Reply, Miss>> + use<> {
        self.links.ask(self.links.slot(check.caller), Orders::from([order]), Instant::now())
    }
}
