//! The two halves of a charge on their own: to look without spending, and to spend without deciding.

use super::Fallback;
use super::reply_cache::CacheLookup;
use crate::algorithm::{Check, CheckResult, OnFailure, Scope, Timestamp};
use crate::store::redis::{Op, Operation};

impl Fallback {
    /// Whether Redis would not be asked to charge this check.
    pub fn is_counted_here(&self, check: &Check) -> bool {
        check.scope != Scope::Shared
            || self.is_restoring()
            || (self.is_catching_up() && check.on_failure == OnFailure::Local)
    }

    /// The result that a charge would have without Redis.
    pub fn peek(&self, check: &Check, now: Timestamp) -> CheckResult {
        match (check.scope, check.on_failure) {
            (Scope::Local, _) => CheckResult::Counted(self.memory.peek(check, now)),
            (Scope::Partitioned, _) | (Scope::Shared, OnFailure::Local) => {
                let scaled = self.scale(check, self.share_of(check), now);
                CheckResult::Counted(scaled.unscale(self.memory.peek(&scaled.check, now)))
            }
            (Scope::Shared, OnFailure::Closed) if check.enforced => CheckResult::Unavailable,
            (Scope::Shared, _) => CheckResult::Skipped,
        }
    }

    pub fn is_known_to_refuse(&self, check: &Check, now: Timestamp) -> bool {
        match check.scope {
            Scope::Shared => matches!(self.replies.look_up(check, now), CacheLookup::Refused(_)),
            Scope::Local | Scope::Partitioned => self.peek(check, now).refuses(),
        }
    }

    /// Returns what to send Redis, if anything. Its result goes to [`Self::on_settled`].
    pub fn add(&self, check: &Check, units: u64, now: Timestamp) -> Option<Op> {
        if check.scope == Scope::Local {
            self.memory.add(check, units, now);
            return None;
        }
        let op = Op::new(check, Operation::Add(units));
        self.replies.invalidate(check, now);
        if self.is_counted_here(check) {
            self.adjust_later(op, now);
            return None;
        }
        Some(op)
    }
}
