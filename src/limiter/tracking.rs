//! Records a verified caller's charges, and raises their events, once they are final.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::algorithm::{Key, LimitStatus, Timestamp};
use crate::events::{Event, EventInbox, EventKey};
use crate::policy::{Caller, KeyPart, Limit, Tracking};
use crate::store::Charge;
use crate::usage::{Account, Day, Totals, UsageBuffer};

/// It is shared with the limiters of earlier and later configs.
#[derive(Default)]
pub struct Tracker {
    pub usage: Arc<UsageBuffer>,
    pub events: Arc<EventInbox>,
}

/// One request's part in one account.
pub(super) struct TrackedCharge {
    /// The limit's index in its policy.
    pub limit: usize,
    /// What it comes to unless it is settled otherwise.
    pub cost: u64,
    /// Whether the response can change that.
    pub settles: bool,
    tracking: Arc<Tracking>,
    account: Account,
    day: Day,
    window: Option<WindowUse>,
}

/// Where a fixed window stood, without this request.
struct WindowUse {
    key: Key,
    end: Timestamp,
    used_before: u64,
    capacity: u64,
}

impl TrackedCharge {
    /// `None` unless the limit is tracked and the caller is a verified tenant or user.
    pub fn new(limit: &Limit, caller: &Caller, cost: u64, now: Timestamp) -> Option<Self> {
        let tracking = limit.tracking.clone()?;
        let counts_users = limit.key.parts().contains(&KeyPart::User) || caller.tenant.is_none();
        let (tenant, user) = (caller.tenant.clone(), caller.user.clone().filter(|_| counts_users));
        (tenant.is_some() || user.is_some()).then(|| Self {
            limit: limit.index,
            cost,
            settles: limit.costs.depend_on_response() || limit.unit.is_metered(),
            account: Account { limit: tracking.limit.clone(), tenant, user },
            tracking,
            day: Day::of(limit.calendar.date(now)),
            window: None,
        })
    }

    /// A share in an outage and a ban both hide what has been used, so they raise no event.
    pub fn with_window(mut self, charge: &Charge, is_admitted: bool) -> Self {
        let is_exact = |status: &LimitStatus| {
            !charge.is_by_share && (status.wait.is_none() || charge.check.ban.is_none())
        };
        let status =
            charge.result.status().filter(is_exact).filter(|_| !self.tracking.notify_at.is_empty());
        self.window = status.map(|status| {
            let (capacity, was_spent) =
                (charge.check.quota.capacity(), is_admitted && status.wait.is_none());
            let own = if was_spent { charge.check.cost } else { 0 };
            let used_before = capacity.saturating_sub(status.remaining).saturating_sub(own);
            WindowUse { key: charge.check.key(), end: status.reset, used_before, capacity }
        });
        self
    }
}

impl Tracker {
    pub(super) fn refused(&self, charge: TrackedCharge) {
        self.finish(charge, Totals { refused: 1, ..Totals::default() });
    }

    fn admitted(&self, charge: TrackedCharge, units: u64) {
        self.finish(charge, Totals { requests: 1, refused: 0, units });
    }

    fn finish(&self, charge: TrackedCharge, totals: Totals) {
        let TrackedCharge { tracking, account, day, window, .. } = charge;
        if let Some(WindowUse { key, end, used_before, capacity }) = window {
            let used = used_before.saturating_add(totals.units);
            let is_reached = |threshold: &&f64| used as f64 / capacity as f64 >= **threshold;
            for &threshold in tracking.notify_at.iter().take_while(is_reached) {
                let key =
                    EventKey { key, window_end: end, threshold: (threshold * 1e6).round() as u32 };
                self.events.raise(key, || {
                    let Account { limit, tenant, user } = account.clone();
                    let (id, reset) = (key.id(), end.unix_seconds_up());
                    Event { id, limit, tenant, user, threshold, used, capacity, reset }
                });
            }
        }
        if tracking.record {
            self.usage.add(account, day, totals);
        }
    }
}

/// An admitted request's tracked charges. Dropping it makes each final at its present cost.
pub struct PendingUsage {
    charges: SmallVec<[TrackedCharge; 1]>,
    tracker: Arc<Tracker>,
}

impl PendingUsage {
    pub(super) fn new(tracker: Arc<Tracker>) -> Self {
        Self { charges: SmallVec::new(), tracker }
    }

    /// An odd path can put a request in several of a limit's buckets. It is still one request.
    pub(super) fn add(&mut self, charge: TrackedCharge) {
        if self.charges.iter().all(|other| other.account != charge.account) {
            self.charges.push(charge);
        }
    }

    pub(super) fn charges(&self) -> &[TrackedCharge] {
        &self.charges
    }

    /// Makes final each charge for which `final_cost` gives a cost.
    pub(super) fn settle(&mut self, mut final_cost: impl FnMut(&TrackedCharge) -> Option<u64>) {
        for charge in std::mem::take(&mut self.charges) {
            match final_cost(&charge) {
                Some(cost) => self.tracker.admitted(charge, cost),
                None => self.charges.push(charge),
            }
        }
    }

    /// For a request that Tidegate could not serve.
    pub(super) fn cancel(&mut self) {
        self.charges.clear();
    }
}

impl Drop for PendingUsage {
    fn drop(&mut self) {
        self.settle(|charge| Some(charge.cost));
    }
}
