//! One of a request's checks on its way through the store, and what came of it.

use smallvec::SmallVec;

use crate::algorithm::{Check, CheckResult, LimitStatus, Share, Timestamp};

/// All of one request's. Room for more would be copied with every request that has one.
pub type Charges = SmallVec<[Charge; 1]>;

#[derive(Clone, Debug)]
pub struct Charge {
    pub check: Check,
    pub result: CheckResult,
    /// The index of the limit in its policy. The store only carries it along.
    pub limit: usize,
    /// Which of the request's callers it is for. The store only carries it along.
    pub caller: usize,
    /// The result is of this instance's share, and does not show what the fleet has used.
    pub is_by_share: bool,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Redis has yet to be asked.
    Waiting {
        /// Redis is asked even if the request is already refused, since the wait may be longer.
        may_refuse: bool,
        /// It needs a call of its own, because a Cluster is moving the caller's keys.
        alone: bool,
    },
    /// It is in the call that is out.
    Sent,
    /// This instance decides it. If `flush` is set, Redis is told later.
    InMemory {
        flush: bool,
    },
    /// It has been spent, and its cost can still change.
    Open(ChargedIn),
    Done,
}

/// Where a charge was made, and so where it has to be settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChargedIn {
    Memory,
    Redis,
    Share { share: Share, flush: bool },
}

impl Charge {
    pub fn new(check: Check, limit: usize, caller: usize) -> Self {
        let stage = Stage::Waiting { may_refuse: false, alone: false };
        Self { check, result: CheckResult::Skipped, limit, caller, is_by_share: false, stage }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open(_))
    }

    /// The cost that stands unless another is stated. A slot is given back.
    pub fn default_cost(&self) -> u64 {
        if self.check.is_slot() { 0 } else { self.check.cost }
    }

    /// The reset time that this charge led to. A refund uses it to tell the charge from later ones.
    pub fn reset(&self) -> Timestamp {
        self.result.status().map_or(Timestamp::EPOCH, |status| status.reset)
    }

    pub(super) fn decide(&mut self, status: LimitStatus) {
        (self.result, self.stage) = (CheckResult::Counted(status), Stage::Done);
    }

    /// For an admitted request. A check that did not fit, or is free for good, has nothing to settle.
    pub(super) fn open(&mut self, charged_in: ChargedIn) {
        let fitted = self.result.status().is_some_and(|status| status.wait.is_none());
        let may_cost = self.check.cost > 0 || (self.check.settles && !self.check.is_slot());
        self.stage = if fitted && may_cost { Stage::Open(charged_in) } else { Stage::Done };
    }

    /// Whether settling it at `cost` would change nothing. A slot still has to be freed, and a
    /// charge to a share still has to be queued for Redis.
    pub(super) fn is_fully_counted_at(&self, cost: u64) -> bool {
        matches!(self.stage, Stage::Open(ChargedIn::Memory | ChargedIn::Redis))
            && cost == self.check.cost
            && !self.check.is_slot()
    }

    /// Returns where it was charged, if it was open.
    pub(super) fn close(&mut self) -> Option<ChargedIn> {
        let Stage::Open(charged_in) = self.stage else { return None };
        self.stage = Stage::Done;
        Some(charged_in)
    }
}

impl AsRef<Check> for Charge {
    fn as_ref(&self) -> &Check {
        &self.check
    }
}

/// Whether no enforced check has refused the request so far.
pub fn admits(charges: &[Charge]) -> bool {
    !charges.iter().any(|charge| charge.check.enforced && charge.result.refuses())
}
