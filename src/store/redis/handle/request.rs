//! Makes the calls that a request needs: to decide it, and to settle its charges afterwards.

use std::mem::take;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::RedisHandle;
use crate::algorithm::{Check, CheckResult, OnFailure, Scope};
use crate::clock;
use crate::store::redis::transport::{LagAwareTimeout, reply_by};
use crate::store::redis::{CallError, Op, Operation, Reply};
use crate::store::{Charge, Charges};

impl RedisHandle {
    pub(in crate::store) async fn charge(
        self: &Arc<Self>,
        charges: &mut Charges,
        deadline: Option<Instant>,
    ) {
        if self.can_be_abandoned(charges) {
            return self.decide(charges, deadline).await;
        }
        let (handle, mut own) = (self.clone(), take(charges));
        let deciding = Box::pin(async move {
            handle.decide(&mut own, deadline).await;
            own
        });
        let mut guard = FinishOnDrop { handle: self, deciding: Some(deciding) };
        if let Some(deciding) = &mut guard.deciding {
            *charges = deciding.await;
            guard.deciding = None;
        }
    }

    /// Nothing waits for Redis to hear of it.
    pub(in crate::store) fn settle(&self, charge: &mut Charge, cost: u64) {
        if let Some(op) = self.store.fallback.settle(charge, cost, &self.leases, clock::now()) {
            self.send_settlement(op);
        }
    }

    pub(in crate::store) fn add(&self, mut check: Check, units: u64) {
        let fallback = &self.store.fallback;
        fallback.unpartition_if_too_small(&mut check);
        let Some(op) = fallback.add(&check, units, clock::now()) else { return };
        let mut call = Box::pin(self.call_one(&op));
        // In an outage the call fails at once, and a peek that follows has to see these units.
        match (&mut call).now_or_never() {
            Some(result) => fallback.on_settled(op, &result, clock::now()),
            None => self.await_settlement(op, call),
        }
    }

    pub(in crate::store) async fn peek_or_fall_back(
        &self,
        mut check: Check,
        deadline: Option<Instant>,
    ) -> CheckResult {
        let fallback = &self.store.fallback;
        fallback.unpartition_if_too_small(&mut check);
        if !fallback.is_counted_here(&check) {
            let call = self.call_one(&Op::new(&check, Operation::Peek));
            let reply = match deadline {
                Some(deadline) => reply_by(deadline, call).await,
                None => call.await,
            };
            if let Some(status) = reply.ok().and_then(|reply| reply.status()) {
                return CheckResult::Counted(status);
            }
        }
        fallback.peek(&check, clock::now())
    }

    /// Whether a client who leaves in the middle leaves nothing to undo: no slot, and no charge
    /// apart from Redis's one atomic call.
    fn can_be_abandoned(&self, charges: &[Charge]) -> bool {
        let is_sharded = self.store.transport.topology.is_sharded();
        charges.iter().all(|Charge { check, .. }| {
            !check.is_slot()
                && (charges.len() == 1 || (check.scope == Scope::Shared && !is_sharded))
        })
    }

    async fn decide(&self, charges: &mut [Charge], deadline: Option<Instant>) {
        let (fallback, transport) = (&self.store.fallback, &*self.store.transport);
        // Only a Cluster has servers that can fail one at a time.
        let has_had_outage = |caller| {
            !transport.settings.is_cluster() || self.router.has_had_outage(self.hash_slot(caller))
        };
        fallback.begin(charges, has_had_outage, clock::now());

        let (started, mut is_first, mut time_left) = (Instant::now(), true, None);
        // Redis's own timeout is the better one, since it allows for a busy worker.
        let deadline = deadline.filter(|&due| due < started + transport.settings.timeout);
        while let Some((ops, more)) =
            fallback.next_call(charges, &self.leases, transport.topology.is_sharded())
        {
            let call = self.call(&ops, started);
            let result = if let Some(deadline) = deadline {
                Box::pin(reply_by(deadline, call)).await
            } else if is_first && !more {
                call.await
            } else {
                // Several calls share one timeout. The box keeps it out of every request's future.
                let new = || LagAwareTimeout::since(started, transport.settings.timeout);
                Box::pin(time_left.get_or_insert_with(new).wait_for_reply(call)).await
            };
            is_first = false;
            fallback.on_reply(charges, &self.leases, &result, clock::now());

            match result {
                Ok(reply) if reply.statuses.contains(&None) => {
                    transport.health.on_unreadable_value()
                }
                Err(CallError::Late(pending)) => {
                    let fallback = fallback.clone();
                    tokio::spawn(async move {
                        if let Ok(reply) = pending.wait().await {
                            fallback.on_late_reply(&ops, &reply);
                        }
                    });
                }
                _ => {}
            }
        }

        let count = |mode| {
            let label = match mode {
                OnFailure::Local => "local",
                OnFailure::Open => "open",
                OnFailure::Closed => "closed",
            };
            transport.health.fallback_decisions.with_label_values(&[label]).inc();
        };
        for refund in fallback.finish(charges, &self.leases, count, clock::now()) {
            self.send_settlement(refund);
        }
    }

    fn send_settlement(&self, op: Op) {
        let call = self.call_one(&op);
        self.await_settlement(op, call);
    }

    fn await_settlement(
        &self,
        op: Op,
        call: impl Future<Output = Result<Reply, CallError>> + Send + 'static,
    ) {
        let fallback = self.store.fallback.clone();
        self.store.settling.spawn(async move {
            let result = match call.await {
                Err(CallError::Late(pending)) => pending.wait().await,
                result => result,
            };
            fallback.on_settled(op, &result, clock::now());
        });
    }
}

/// If the client leaves while its request is being decided, the decision is finished in a task of
/// its own. Its charges are then all or none, and its slots are freed.
struct FinishOnDrop<'h> {
    handle: &'h Arc<RedisHandle>,
    deciding: Option<BoxFuture<'static, Charges>>,
}

impl Drop for FinishOnDrop<'_> {
    fn drop(&mut self) {
        let Some(deciding) = self.deciding.take() else { return };
        let handle = self.handle.clone();
        tokio::spawn(async move {
            for mut charge in deciding.await {
                let cost = charge.default_cost();
                handle.settle(&mut charge, cost);
            }
        });
    }
}
