//! A Redis in memory that does what the Lua scripts do.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate::algorithm::{Check, Key, LimitStatus, Timestamp, Usage};
use tidegate::store::redis::fallback::{HeartbeatReply, MEMBER_LIFETIME, Member, Phase};
use tidegate::store::redis::{Marker, Op, Operation, Reply};

use super::usage::UsageInRedis;

const LEASE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct RedisModel {
    counts: BTreeMap<Key, Count>,
    /// Each holder's slots, and when its lease ends.
    slots: BTreeMap<Key, BTreeMap<u64, (u64, Timestamp)>>,
    members: BTreeMap<String, Member>,
    marker: Option<Timestamp>,
    pub(super) usage: UsageInRedis,
}

#[derive(Clone, Default)]
struct Count {
    usage: Usage,
    changed: Timestamp,
}

impl RedisModel {
    pub fn write_marker(&mut self, now: Timestamp) -> Marker {
        Marker { hash_slot: 0, created: *self.marker.get_or_insert(now) }
    }

    /// Without a phase, the instance leaves.
    pub fn heartbeat(&mut self, id: &str, phase: Option<Phase>, now: Timestamp) -> HeartbeatReply {
        let was_listed = self.members.remove(id).is_some();
        if let Some(phase) = phase {
            let member = Member { id: id.into(), last_heartbeat: now, phase, limits: None };
            self.members.insert(id.into(), member);
        }
        self.members.retain(|_, member| member.last_heartbeat + MEMBER_LIFETIME > now);
        let members = self.members.values().cloned().collect();
        HeartbeatReply { now, was_listed, members, own_limits: Default::default() }
    }

    /// Runs one request.
    pub fn run(&mut self, holder: u64, ops: &[Op], now: Timestamp) -> Reply {
        let before: Vec<_> = ops.iter().map(|op| self.peek(holder, op, now)).collect();
        let refuses = |(op, status): (&Op, &LimitStatus)| {
            op.operation == Operation::Charge && op.check.enforced && status.wait.is_some()
        };
        let is_admitted = !ops.iter().zip(&before).any(refuses);

        let mut reply = Reply { now, statuses: Default::default() };
        for (op, before) in ops.iter().zip(before) {
            let fits = is_admitted && before.wait.is_none();
            reply.statuses.push(Some(if op.check.is_slot() {
                self.change_slots(holder, op, before, fits, now)
            } else {
                self.counts.entry(op.check.key()).or_default().change(op, before, fits, now)
            }));
        }
        reply
    }

    fn peek(&mut self, holder: u64, op: &Op, now: Timestamp) -> LimitStatus {
        let check = &op.check;
        if !check.is_slot() {
            return self.counts.entry(check.key()).or_default().usage.peek(check, now);
        }
        let (own, others) = self.held(holder, op, now);
        slots_status(own + others, check, now)
    }

    /// By this holder, and by all the others.
    fn held(&mut self, holder: u64, op: &Op, now: Timestamp) -> (u64, u64) {
        let holders = self.slots.entry(op.check.key()).or_default();
        holders.retain(|_, (_, ends)| *ends > now);
        let own = holders.get(&holder).map_or(0, |(held, _)| *held);
        let all: u64 = holders.values().map(|(held, _)| held).sum();
        (own.min(op.max_held.unwrap_or(u64::MAX)), all - own)
    }

    fn change_slots(
        &mut self,
        holder: u64,
        op: &Op,
        before: LimitStatus,
        fits: bool,
        now: Timestamp,
    ) -> LimitStatus {
        let (own, others) = self.held(holder, op, now);
        let own = match op.operation {
            Operation::Charge if fits && op.check.cost > 0 => own + op.check.cost,
            Operation::Refund(units, _) => own.saturating_sub(units),
            Operation::Renew(held) => own.max(held),
            _ => return before,
        };
        self.slots.entry(op.check.key()).or_default().insert(holder, (own, now + LEASE));
        slots_status(own + others, &free(&op.check), now)
    }
}

impl Count {
    fn change(&mut self, op: &Op, before: LimitStatus, fits: bool, now: Timestamp) -> LimitStatus {
        let (check, usage, ban) = (&op.check, &mut self.usage, op.check.ban.unwrap_or_default());
        let ban_left = usage.peek(&free(check), now).wait;
        let mut dated = now;
        match op.operation {
            Operation::Charge if fits && check.cost > 0 => {
                self.changed = now;
                return usage.spend(check.cost, check, now);
            }
            Operation::Charge | Operation::ChargeRefused if before.wait.is_some() => {
                if check.ban.is_some() && ban_left.is_none() {
                    self.changed = now;
                }
                return usage.refuse(check, now);
            }
            Operation::Charge
            | Operation::ChargeRefused
            | Operation::Peek
            | Operation::Renew(_) => {
                return before;
            }
            Operation::Add(units) => _ = usage.spend(units, check, now),
            Operation::Refund(units, reset) => {
                usage.refund(units, reset, check, now);
                match usage.peek(&free(check), now).wait {
                    Some(left) => dated = now + left - ban,
                    None => _ = usage.spend(0, check, now),
                }
            }
            Operation::Reset => {
                *usage = Usage::default();
                usage.spend(0, check, now);
            }
            Operation::Ban(left) => {
                usage.spend(0, check, now);
                usage.ban(now + left - ban, check, now);
            }
            Operation::Restore { used, answered_at, lost_at } => {
                dated = answered_at;
                let stored = check.quota.capacity() - room(usage, check, answered_at);
                let mut old = Usage::default();
                old.spend(used, check, answered_at);
                let used =
                    check.quota.capacity() - room(&old, check, self.changed.max(answered_at));
                let is_newest = self.changed <= answered_at;
                if used > stored && (is_newest || self.changed >= lost_at) {
                    usage.spend(used - stored, check, answered_at);
                } else if is_newest {
                    let reset = usage.spend(0, check, answered_at).reset;
                    usage.refund(stored - used, reset, check, answered_at);
                }
            }
        }
        self.changed = self.changed.max(dated);
        usage.peek(&free(check), now)
    }
}

fn free(check: &Check) -> Check {
    Check { cost: 0, ..check.clone() }
}

fn room(usage: &Usage, check: &Check, now: Timestamp) -> u64 {
    usage.peek(&Check { ban: None, ..free(check) }, now).remaining
}

fn slots_status(held: u64, check: &Check, now: Timestamp) -> LimitStatus {
    let mut usage = Usage::default();
    usage.spend(held, check, now);
    usage.peek(check, now)
}
