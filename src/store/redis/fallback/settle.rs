//! Makes a charge final, wherever it was made.

use std::cmp::Ordering;

use super::{Fallback, Leases};
use crate::algorithm::{Algorithm, Check, ScaledCheck, Scope, Share, Timestamp};
use crate::store::charge::{Charge, ChargedIn};
use crate::store::redis::{CallError, Op, Operation, Reply};

impl Fallback {
    /// Returns what to send Redis, if anything. Its result goes to [`Self::on_settled`].
    pub fn settle(
        &self,
        charge: &mut Charge,
        cost: u64,
        leases: &Leases,
        now: Timestamp,
    ) -> Option<Op> {
        let charged_in = charge.close()?;
        let (check, reset) = (&charge.check, charge.reset());
        if check.is_slot() {
            self.memory.settle(check, reset, 0, now);
            let max_held = Some(leases.release(check)?);
            self.replies.invalidate(check, now);
            return Some(Op { max_held, ..Op::new(check, Operation::Refund(check.cost, reset)) });
        }

        match charged_in {
            ChargedIn::Memory => self.memory.settle(check, reset, cost, now),
            ChargedIn::Redis => return self.adjust(check, reset, cost, now),
            ChargedIn::Share { share, flush } => {
                let scaled = share.of(check);
                self.memory.settle(&scaled.check, reset, cost.saturating_mul(scaled.scale), now);
                // A call that got no reply may have charged, but never more than the estimate.
                let unflushed = if flush { cost } else { cost.saturating_sub(check.cost) };
                self.record_unflushed(check, share, unflushed, now);
            }
        }
        None
    }

    /// `result` is final: for a call that timed out, it is the late reply or the lack of one.
    pub fn on_settled(&self, op: Op, result: &Result<Reply, CallError>, now: Timestamp) {
        match result {
            // Another worker may have been refused while this was on its way.
            _ if op.check.is_slot() => self.replies.invalidate(&op.check, now),
            Ok(reply) => self.replies.insert_after_change(&op.check, reply, now),
            Err(CallError::NotSent) => self.adjust_later(op, now),
            // A call that may have run is never sent again.
            Err(_) => {}
        }
    }

    pub(super) fn record_unflushed(&self, check: &Check, share: Share, units: u64, now: Timestamp) {
        let is_new = self.unflushed.record(check, share, units, &self.memory, now);
        // The reply shows what the fleet has left, which may be less than this instance's share.
        if is_new && check.scope == Scope::Partitioned && !self.replies.contains(check, now) {
            self.unflushed.make_urgent();
        }
    }

    /// Changes a charge that Redis made.
    fn adjust(&self, check: &Check, reset: Timestamp, cost: u64, now: Timestamp) -> Option<Op> {
        let operation = match cost.cmp(&check.cost) {
            Ordering::Equal => return None,
            Ordering::Less => Operation::Refund(check.cost - cost, reset),
            Ordering::Greater => Operation::Add(cost - check.cost),
        };
        self.replies.invalidate(check, now);
        if self.is_restoring() {
            // The reply of an empty Redis would replace the one that has yet to be restored.
            self.adjust_later(Op::new(check, operation), now);
            return None;
        }
        Some(Op::new(check, operation))
    }

    /// Applies an adjustment to this instance's share, and keeps it for Redis.
    pub(super) fn adjust_later(&self, op: Op, now: Timestamp) {
        let share = self.share_of(&op.check);
        let ScaledCheck { check: own, scale } = self.scale(&op.check, share, now);
        match op.operation {
            Operation::Add(extra) => {
                self.memory.add(&own, extra.saturating_mul(scale), now);
                self.record_unflushed(&op.check, share, extra, now);
            }
            Operation::Refund(units, reset) => {
                self.refund_share(own, units, reset, now);
                self.unflushed.queue_refund(op);
            }
            _ => {}
        }
    }

    fn refund_share(&self, own: Check, units: u64, mut reset: Timestamp, now: Timestamp) {
        // Only Redis knows what caused a ban of its own, and so whether this refund lifts it.
        if self.memory.peek(&Check { cost: 0, ..own.clone() }, now).wait.is_some() {
            return;
        }
        if own.quota.algorithm() == Algorithm::SlidingLog && reset > now {
            // A log that was rebuilt from a reply has all of its usage in its last entry.
            reset = self.memory.peek(&own, now).reset;
        }
        // The units are not scaled, since the charge was the fleet's and only a share of it is ours.
        self.memory.settle(&Check { cost: units, ..own }, reset, 0, now);
    }
}
