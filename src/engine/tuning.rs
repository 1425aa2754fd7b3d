//! What changes a limit's numbers while it runs.

use std::sync::Arc;

use crate::algorithm::{Dial, Quota};
use crate::policy::{Limit, Policy};

#[derive(Debug, Default)]
pub struct Tuning {
    /// For each adaptive limit, by index.
    dials: Vec<Option<Arc<Dial>>>,
}

impl Tuning {
    /// A limit that was in the `old` policy keeps its dial.
    pub fn new(policy: &Policy, old: Option<(&Policy, &Self)>) -> Self {
        let kept = |limit: &Limit| {
            let (policy, tuning) = old?;
            tuning.dial(policy.limit(limit.name())?).cloned()
        };
        let dial = |limit: &Limit| limit.adaptive.map(|_| kept(limit).unwrap_or_default());
        Self { dials: policy.all_limits().map(dial).collect() }
    }

    pub fn dial(&self, limit: &Limit) -> Option<&Arc<Dial>> {
        self.dials.get(limit.index)?.as_ref()
    }

    pub fn adapt(&self, limit: &Limit, quota: Quota) -> Quota {
        match self.dial(limit).map(|dial| dial.factor()) {
            Some(factor) if factor < 1.0 => quota.scaled(factor, limit.costs.max()),
            _ => quota,
        }
    }
}
