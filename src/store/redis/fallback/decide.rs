//! Decides a request: `begin`, then `next_call` and `on_reply` until no call is left, then `finish`.
//!
//! Usually that is one call to Redis. When the checks live in several places (this instance, or
//! different Cluster slots), the narrowest is charged first and a later refusal gives it all back:
//! for a moment stricter, and never looser.

use smallvec::SmallVec;

use super::reply_cache::CacheLookup;
use super::{Fallback, Leases};
use crate::algorithm::{
    CallerKey, Check, CheckResult, OnFailure, ScaledCheck, Scope, Share, Timestamp,
};
use crate::store::charge::{Charge, ChargedIn, Stage, admits};
use crate::store::redis::{CallError, Op, Operation, Ops, Reply};

impl Fallback {
    /// Decides what needs no call: repeated refusals, and limits that are not shared.
    /// `has_had_outage` says whether a caller's keys are on a server that has just come back.
    pub fn begin(
        &self,
        charges: &mut [Charge],
        has_had_outage: impl Fn(CallerKey) -> bool,
        now: Timestamp,
    ) {
        for charge in charges.iter_mut() {
            let check = &mut charge.check;
            self.unpartition_if_too_small(check);
            if check.scope != Scope::Shared {
                charge.stage = Stage::InMemory { flush: true };
            } else if check.enforced {
                self.look_up_refusal(charge, now);
            }
        }
        self.charge_in_memory(charges, now);

        if !self.is_catching_up() {
            return;
        }
        let (is_restoring, is_admitted) = (self.is_restoring(), admits(charges));
        for charge in charges.iter_mut().filter(|charge| is_waiting(charge)) {
            let check = &charge.check;
            // An empty Redis is not asked at all: its reply would replace the one to restore.
            if is_restoring
                || (check.on_failure == OnFailure::Local && has_had_outage(check.caller))
            {
                charge.stage =
                    if is_admitted { Stage::InMemory { flush: true } } else { Stage::Done };
            }
        }
    }

    /// Also returns whether more calls may follow. If Redis `is_sharded`, a call can only have the
    /// keys of one caller.
    pub fn next_call(
        &self,
        charges: &mut [Charge],
        leases: &Leases,
        is_sharded: bool,
    ) -> Option<(Ops, bool)> {
        let is_admitted = admits(charges);
        let is_wanted = |charge: &Charge| match charge.stage {
            Stage::Waiting { may_refuse, .. } => is_admitted || may_refuse,
            _ => false,
        };
        let is_alone = |charge: &Charge| matches!(charge.stage, Stage::Waiting { alone: true, .. });
        let wanted = charges.iter().filter(|charge| is_wanted(charge));
        let first = wanted.min_by_key(|charge| (!charge.check.enforced, charge.check.breadth))?;
        let (first_key, first_is_alone) = (first.check.key(), is_alone(first));

        let operation = if is_admitted { Operation::Charge } else { Operation::ChargeRefused };
        let (mut ops, mut more) = (Ops::new(), false);
        for charge in charges.iter_mut().filter(|charge| is_wanted(charge)) {
            let joins = if first_is_alone {
                charge.check.key() == first_key
            } else {
                !is_sharded || charge.check.caller == first_key.caller
            };
            if joins {
                charge.stage = Stage::Sent;
                let max_held = leases.on_sent(&charge.check);
                ops.push(Op { max_held, ..Op::new(&charge.check, operation) });
            }
            more |= !joins;
        }
        Some((ops, more))
    }

    /// Takes in what came of the call from [`Self::next_call`].
    pub fn on_reply(
        &self,
        charges: &mut [Charge],
        leases: &Leases,
        reply: &Result<Reply, CallError>,
        now: Timestamp,
    ) {
        sent(charges).for_each(|charge| leases.on_answered(&charge.check));
        let stage = match reply {
            Ok(reply) => return self.record(charges, leases, reply, now),
            Err(CallError::TryAgain) if sent(charges).count() > 1 => {
                Stage::Waiting { may_refuse: true, alone: true }
            }
            // The call may have run, and no reply will ever say.
            Err(CallError::OutcomeUnknown) => Stage::InMemory { flush: false },
            // If a call that timed out does run, `on_late_reply` undoes it.
            Err(_) => Stage::InMemory { flush: true },
        };
        sent(charges).for_each(|charge| charge.stage = stage);
    }

    /// A frozen Redis runs the calls that timed out once it thaws. Their requests have been decided
    /// here, so whatever Redis charged for them is given back.
    pub fn on_late_reply(&self, ops: &[Op], reply: &Reply) {
        let answered =
            || ops.iter().zip(&reply.statuses).filter_map(|(op, status)| Some((op, (*status)?)));
        if answered().any(|(op, status)| op.check.enforced && status.wait.is_some()) {
            return;
        }
        for (Op { check, operation, .. }, status) in answered() {
            let has_spent =
                *operation == Operation::Charge && status.wait.is_none() && check.cost > 0;
            // Slots are corrected by the next call on their key, or by their lease.
            if has_spent && !check.is_slot() {
                self.unflushed
                    .queue_refund(Op::new(check, Operation::Refund(check.cost, status.reset)));
            }
        }
    }

    /// Decides by `on_failure` what Redis has not, and tells `count` of each such check. Returns
    /// what to send Redis to undo the charges of a refused request.
    pub fn finish(
        &self,
        charges: &mut [Charge],
        leases: &Leases,
        mut count: impl FnMut(OnFailure),
        now: Timestamp,
    ) -> Vec<Op> {
        for charge in charges.iter_mut().filter(|charge| is_in_memory(charge)) {
            count(charge.check.on_failure);
            match charge.check.on_failure {
                OnFailure::Local => {}
                OnFailure::Closed if charge.check.enforced => {
                    (charge.result, charge.stage) = (CheckResult::Unavailable, Stage::Done);
                }
                OnFailure::Closed | OnFailure::Open => charge.stage = Stage::Done,
            }
        }
        self.charge_in_memory(charges, now);

        for charge in charges.iter() {
            if let Stage::Open(ChargedIn::Share { .. }) = charge.stage {
                leases.hold(&charge.check, now);
            }
        }
        if admits(charges) {
            return Vec::new();
        }
        charges.iter_mut().filter_map(|charge| self.settle(charge, 0, leases, now)).collect()
    }

    /// A partitioned check that some instances would have no room for is counted in Redis.
    pub fn unpartition_if_too_small(&self, check: &mut Check) {
        if check.scope == Scope::Partitioned && !self.share_of(check).can_partition(check) {
            (check.scope, check.on_failure) = (Scope::Shared, OnFailure::Local);
        }
    }

    /// This instance's share of a check. A shared limit carries on from Redis's last reply.
    pub(super) fn scale(&self, check: &Check, share: Share, now: Timestamp) -> ScaledCheck {
        let mut scaled = share.of(check);
        if check.scope != Scope::Shared {
            return scaled;
        }
        if check.is_slot() {
            // The other instances may hold far more than their shares.
            if let Some(held) = self.replies.held_when_refused(check, now) {
                scaled.check.limit_slots_to(held);
            }
        } else if let Some(usage) = self.replies.take_usage(check, share, now) {
            self.memory.adopt(&scaled.check, usage, now);
        }
        scaled
    }

    fn look_up_refusal(&self, charge: &mut Charge, now: Timestamp) {
        if charge.check.is_slot() {
            // This instance alone may hold them all.
            let here = self.memory.peek(&charge.check, now);
            if here.wait.is_some() {
                return charge.decide(here);
            }
        }
        match self.replies.look_up(&charge.check, now) {
            CacheLookup::Refused(status) => charge.decide(status),
            CacheLookup::MayRefuse => {
                charge.stage = Stage::Waiting { may_refuse: true, alone: false }
            }
            CacheLookup::Miss => {}
        }
    }

    fn record(&self, charges: &mut [Charge], leases: &Leases, reply: &Reply, now: Timestamp) {
        for (charge, status) in sent(charges).zip(&reply.statuses) {
            let Some(status) = *status else {
                charge.stage = Stage::InMemory { flush: false };
                continue;
            };
            let check = &charge.check;
            if check.is_slot() {
                let held = check.quota.capacity() - self.memory.peek(check, now).remaining;
                self.replies.insert_for_slots(check, status, held, now);
            } else {
                self.replies.insert(check, check.need(), status, reply.now, now);
            }
            charge.result = CheckResult::Counted(status);
        }

        let is_admitted = admits(charges);
        for charge in sent(charges) {
            charge.stage = Stage::Done;
            if is_admitted {
                charge.open(ChargedIn::Redis);
            }
            if charge.is_open() && charge.check.is_slot() {
                leases.hold(&charge.check, now);
                self.memory.add(&charge.check, charge.check.cost, now);
            }
        }
    }

    /// Charges all the checks whose stage is `InMemory`, or none of them.
    fn charge_in_memory(&self, charges: &mut [Charge], now: Timestamp) {
        if !charges.iter().any(is_in_memory) {
            return;
        }
        let scale = |Charge { check, .. }: &Charge| {
            let share =
                if check.scope == Scope::Local { Share::WHOLE } else { self.share_of(check) };
            (share, self.scale(check, share, now))
        };
        let (shares, scaled): (SmallVec<[_; 2]>, SmallVec<[_; 2]>) =
            charges.iter().filter(|charge| is_in_memory(charge)).map(scale).unzip();

        let statuses = self.memory.decide(&scaled, admits(charges), now);
        let results = scaled.iter().zip(statuses).map(|(scaled, status)| scaled.unscale(status));
        for (charge, status) in
            charges.iter_mut().filter(|charge| is_in_memory(charge)).zip(results)
        {
            charge.result = CheckResult::Counted(status);
        }

        let is_admitted = admits(charges);
        for (charge, share) in charges.iter_mut().filter(|charge| is_in_memory(charge)).zip(shares)
        {
            charge.is_by_share = share.instances > 1;
            match charge.stage {
                Stage::InMemory { .. } if !is_admitted => charge.stage = Stage::Done,
                Stage::InMemory { .. } if charge.check.scope == Scope::Local => {
                    charge.open(ChargedIn::Memory)
                }
                Stage::InMemory { flush } => charge.open(ChargedIn::Share { share, flush }),
                _ => {}
            }
        }
    }
}

fn is_waiting(charge: &Charge) -> bool {
    matches!(charge.stage, Stage::Waiting { .. })
}

fn is_in_memory(charge: &Charge) -> bool {
    matches!(charge.stage, Stage::InMemory { .. })
}

fn sent(charges: &mut [Charge]) -> impl Iterator<Item = &mut Charge> {
    charges.iter_mut().filter(|charge| charge.stage == Stage::Sent)
}
