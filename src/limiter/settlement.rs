//! What the response to a request means for its charges: a true cost, or a refund.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::tracking::PendingUsage;
use super::{Decision, Limiter};
use crate::llm::Tokens;
use crate::policy::{InvalidCost, Limit};
use crate::store::Reservation;

/// Dropping it frees the request's slots, and makes its other charges final.
pub struct Settlement {
    reservation: Reservation,
    pending_usage: Option<Box<PendingUsage>>,
    limiter: Arc<Limiter>,
}

impl Settlement {
    /// Takes over the open charges of `decision`, if it has any.
    pub fn new(decision: &mut Decision<'_>, limiter: &Arc<Limiter>) -> Option<Box<Self>> {
        let pending_usage = decision.pending_usage.take().filter(|own| !own.charges().is_empty());
        if !decision.reservation.is_open() && pending_usage.is_none() {
            return None;
        }
        let reservation = decision.reservation.take_open();
        Some(Box::new(Self { reservation, pending_usage, limiter: limiter.clone() }))
    }

    /// A client who leaves before there is a status gets nothing back, or leaving would be free.
    pub fn on_status(&mut self, status: StatusCode, mut on_refund: impl FnMut(&Limit)) {
        self.settle(
            |limit, _| limit.costs.is_refunded(status).then_some(Ok(0)),
            |limit, _| on_refund(limit),
        );
    }

    /// For headers or trailers. `report` is told of each cost that they state.
    pub fn on_fields(
        &mut self,
        fields: &HeaderMap,
        report: impl FnMut(&Limit, Result<u64, InvalidCost>),
    ) {
        self.settle(|limit, _| limit.costs.stated(fields), report);
    }

    /// Settles the charges in tokens and dollars. If `tokens` is `None`, each keeps what it reserved.
    /// `report` is told of each cost.
    pub fn on_tokens(
        &mut self,
        model: &str,
        tokens: Option<Tokens>,
        report: impl FnMut(&Limit, Result<u64, InvalidCost>),
    ) {
        let limiter = self.limiter.clone();
        let cost = |limit: &Limit, reserved| {
            let priced = || limiter.policy.prices.cost(limit.unit, model, tokens?);
            limit.unit.is_metered().then(|| Ok(priced().unwrap_or(reserved)))
        };
        self.settle(cost, report);
    }

    /// Whether a trailer could still state a cost.
    pub fn awaits_cost(&self) -> bool {
        let open = self.reservation.charges().iter().filter(|charge| charge.is_open());
        let tracked = self.pending_usage.iter().flat_map(|pending| pending.charges());
        let mut limits = open.map(|charge| charge.limit).chain(tracked.map(|charge| charge.limit));
        limits.any(|limit| self.limiter.policy.limit_at(limit).costs.header.is_some())
    }

    /// `final_cost` gets each limit with what it was charged up front.
    fn settle(
        &mut self,
        final_cost: impl Fn(&Limit, u64) -> Option<Result<u64, InvalidCost>>,
        mut report: impl FnMut(&Limit, Result<u64, InvalidCost>),
    ) {
        let policy = &self.limiter.policy;
        self.reservation.settle(|charge| {
            let limit = policy.limit_at(charge.limit);
            final_cost(limit, charge.check.cost).inspect(|&cost| report(limit, cost))?.ok()
        });
        if let Some(pending) = &mut self.pending_usage {
            pending.settle(|charge| final_cost(policy.limit_at(charge.limit), charge.cost)?.ok());
        }
    }
}
