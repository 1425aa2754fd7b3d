//! Decides a request with the options that a question to the decision service can set.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use super::verdict::verdict;
use super::{Decision, Denial, Limiter, RateLimitInfo, Selection, Verdict};
use crate::identity::IdentityResult;
use crate::policy::Request;
use crate::store::StoreHandle;

#[derive(Clone, Copy, Debug, Default)]
pub struct CheckOptions {
    /// Replaces the cost of every limit.
    pub cost: Option<u64>,
    pub mode: ChargeMode,
    /// When the answer has to be ready, with or without Redis.
    pub deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChargeMode {
    #[default]
    Charge,
    /// Spends nothing, and starts no ban.
    Peek,
    /// Spends whether or not there is room.
    Record,
}

impl Limiter {
    pub async fn check_with_options(
        &self,
        store: &StoreHandle,
        request: Request<'_>,
        identity: IdentityResult,
        CheckOptions { cost, mode, deadline }: CheckOptions,
    ) -> Decision<'_> {
        let mut selection = self.select(&request, &identity);
        if let Some(cost) = cost.filter(|_| mode != ChargeMode::Record) {
            self.set_cost(&mut selection, cost);
        }
        for uncounted in &mut selection.uncounted {
            uncounted.cost = cost.unwrap_or(uncounted.cost);
        }
        let mut decision = self.prepare(selection, identity);
        if !matches!(decision.verdict, Verdict::Admit { .. }) {
            return decision;
        }

        let (started, reservation) = (Instant::now(), &mut decision.reservation);
        match mode {
            ChargeMode::Charge => reservation.charge(store, deadline).await,
            ChargeMode::Peek => reservation.peek(store, deadline).await,
            ChargeMode::Record => reservation.record(store, cost, deadline).await,
        }
        decision.store_time = started.elapsed();
        decision.verdict = verdict(&self.policy, decision.reservation.charges());

        match (&mut decision.verdict, mode, deadline) {
            (Verdict::Admit { delay, .. }, ChargeMode::Peek | ChargeMode::Record, _) => {
                *delay = Duration::ZERO;
            }
            (_, ChargeMode::Charge, Some(deadline)) => {
                self.refuse_if_past_deadline(&mut decision, deadline)
            }
            _ => {}
        }
        if self.policy.tracks_usage && mode != ChargeMode::Peek {
            decision.track(&self.tracker);
        }
        decision
    }

    fn set_cost<'p>(&'p self, selection: &mut Selection<'p>, cost: u64) {
        for charge in &mut selection.charges {
            let (check, limit) = (&mut charge.check, self.policy.limit_at(charge.limit));
            if cost <= check.quota.capacity() - check.reserved {
                *check = limit.check(check.caller, check.quota, cost, check.reserved);
            } else if limit.is_enforced() {
                *selection = Selection::denied(Denial::CostAboveCapacity(limit));
                return;
            } else if !selection.would_deny.iter().any(|other| other.index == limit.index) {
                selection.would_deny.push(limit);
            }
        }
        let would_deny = &selection.would_deny;
        selection
            .charges
            .retain(|charge| would_deny.iter().all(|limit| limit.index != charge.limit));
    }

    /// A request whose turn would come after the deadline is refused, and gives its place back.
    fn refuse_if_past_deadline<'p>(&'p self, decision: &mut Decision<'p>, deadline: Instant) {
        let delay = decision.verdict.delay();
        if delay <= deadline.saturating_duration_since(Instant::now()) {
            return;
        }
        let queued = decision.reservation.refuse_queued(delay).and_then(|charge| {
            let (limit, quota) = (self.policy.limit_at(charge.limit), charge.check.quota);
            Some(RateLimitInfo { limit, quota, status: charge.result.status()? })
        });
        if let Some(info) = queued {
            decision.verdict = Verdict::Refuse(info, delay);
        }
    }
}
