//! What changes the policy while it runs: overrides, blocks, and adaptive limits.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use foldhash::{HashMap, HashSet};

use crate::algorithm::{Dial, Quota};
use crate::policy::{Allowance, ApiKeyId, Caller, Limit, Policy, Subject, Tier};

/// The overrides and blocks that are in force. Whoever sets them takes them away as they expire.
#[derive(Debug, Default)]
pub struct Overrides {
    pub blocked: HashSet<Subject>,
    /// By the limit's counter id.
    pub numbers: HashMap<[u8; 8], HashMap<Subject, Allowance>>,
}

impl Overrides {
    fn allowance(&self, limit: &Limit, caller: &Caller) -> Option<Allowance> {
        let numbers = self.numbers.get(&limit.counter.id())?;
        let mut names = caller.subjects().filter(|name| limit.key.can_single_out(name, caller));
        names.find_map(|name| numbers.get(&name).copied())
    }
}

#[derive(Debug, Default)]
pub struct Tuning {
    /// For each adaptive limit, by index.
    dials: Vec<Option<Arc<Dial>>>,
    /// Shared with the tunings of earlier and later configs.
    overrides: Arc<ArcSwapOption<Overrides>>,
}

impl Tuning {
    /// A limit that was in the `old` policy keeps its dial.
    pub fn new(policy: &Policy, old: Option<(&Policy, &Self)>) -> Self {
        let kept = |limit: &Limit| {
            let (policy, tuning) = old?;
            tuning.dial(policy.limit(limit.name())?).cloned()
        };
        let dial = |limit: &Limit| limit.adaptive.map(|_| kept(limit).unwrap_or_default());
        let overrides = old.map(|(_, tuning)| tuning.overrides.clone()).unwrap_or_default();
        Self { dials: policy.all_limits().map(dial).collect(), overrides }
    }

    pub fn dial(&self, limit: &Limit) -> Option<&Arc<Dial>> {
        self.dials.get(limit.index)?.as_ref()
    }

    pub fn set_overrides(&self, overrides: Overrides) {
        let any = !overrides.blocked.is_empty() || !overrides.numbers.is_empty();
        self.overrides.store(any.then(|| Arc::new(overrides)));
    }

    pub fn blocks(&self, caller: &Caller) -> bool {
        let overrides = self.overrides.load();
        let Some(overrides) = &*overrides else { return false };
        caller.subjects().any(|name| overrides.blocked.contains(&name))
    }

    /// A blocked key is refused whether or not it could be verified.
    pub fn blocks_any<Keys: Iterator<Item = ApiKeyId>>(&self, keys: impl FnOnce() -> Keys) -> bool {
        let overrides = self.overrides.load();
        let Some(Overrides { blocked, .. }) = overrides.as_deref() else { return false };
        !blocked.is_empty() && keys().any(|key| blocked.contains(&Subject::ApiKey(key)))
    }

    /// The caller's numbers as they are just now, and where they come from.
    pub fn allowance(&self, limit: &Limit, caller: &Caller) -> (Allowance, Tier) {
        let overrides = self.overrides.load();
        let overridden =
            overrides.as_ref().and_then(|overrides| overrides.allowance(limit, caller));
        let (mut allowance, tier) = match overridden {
            Some(allowance) => (allowance, Tier::Override),
            None => limit.allowances.of(caller),
        };

        if let Allowance::Limited(quota) = &mut allowance {
            *quota = self.adapt(limit, *quota);
        }
        (allowance, tier)
    }

    fn adapt(&self, limit: &Limit, quota: Quota) -> Quota {
        match self.dial(limit).map(|dial| dial.factor()) {
            Some(factor) if factor < 1.0 => quota.scaled(factor, limit.costs.max()),
            _ => quota,
        }
    }
}
