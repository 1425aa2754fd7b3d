//! What the response to a request means for its charges: a true cost, or a refund.

use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::Limiter;
use crate::llm::Tokens;
use crate::policy::{InvalidCost, Limit};
use crate::store::Reservation;

/// Dropping it frees the request's slots.
pub struct Settlement {
    reservation: Reservation,
    limiter: Arc<Limiter>,
}

impl Settlement {
    /// Takes over the open charges of `reservation`, if it has any.
    pub fn new(reservation: &mut Reservation, limiter: &Arc<Limiter>) -> Option<Box<Self>> {
        if !reservation.is_open() {
            return None;
        }
        Some(Box::new(Self { reservation: reservation.take_open(), limiter: limiter.clone() }))
    }

    /// A client who leaves before there is a status gets nothing back, or leaving would be free.
    pub fn on_status(&mut self, status: StatusCode) {
        let policy = &self.limiter.policy;
        self.reservation
            .settle(|charge| policy.limit_at(charge.limit).costs.is_refunded(status).then_some(0));
    }

    /// For headers or trailers. `record` is told of each cost that they state.
    pub fn on_fields(
        &mut self,
        fields: &HeaderMap,
        mut record: impl FnMut(&Limit, Result<u64, InvalidCost>),
    ) {
        let policy = &self.limiter.policy;
        self.reservation.settle(|charge| {
            let limit = policy.limit_at(charge.limit);
            let stated = limit.costs.stated(fields)?;
            let cost = stated.as_ref().ok().copied();
            record(limit, stated);
            cost
        });
    }

    /// Makes the charges in tokens and dollars final, without `tokens` at their reservations.
    /// `record` is told of each cost.
    pub fn on_tokens(
        &mut self,
        model: &str,
        tokens: Option<Tokens>,
        mut record: impl FnMut(&Limit, u64),
    ) {
        let policy = &self.limiter.policy;
        self.reservation.settle(|charge| {
            let limit =
                Some(policy.limit_at(charge.limit)).filter(|limit| limit.unit.is_metered())?;
            let priced = tokens.and_then(|tokens| policy.prices.cost(limit.unit, model, tokens));
            Some(priced.unwrap_or(charge.check.cost)).inspect(|&cost| record(limit, cost))
        });
    }

    /// Whether a trailer could still state a cost.
    pub fn awaits_cost(&self) -> bool {
        let mut open = self.reservation.charges().iter().filter(|charge| charge.is_open());
        open.any(|charge| self.limiter.policy.limit_at(charge.limit).costs.header.is_some())
    }
}
