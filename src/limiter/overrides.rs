//! What changes the policy while it runs: overrides, blocks, and adaptive limits.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};
use foldhash::{HashMap, HashSet};

use crate::algorithm::{AdaptiveController, Quota};
use crate::policy::{Allowance, ApiKeyId, Caller, Limit, Policy, QuotaSource, Subject};

/// The overrides and blocks that are in force. Whoever sets them takes them away as they expire.
#[derive(Debug, Default)]
pub struct Overrides {
    blocked: HashSet<Subject>,
    /// Those of the blocked ranges. An address is looked up once for each, however many ranges there are.
    prefix_lens: BTreeSet<u8>,
    /// By the hash of the limit's id.
    pub numbers: HashMap<[u8; 8], HashMap<Subject, Allowance>>,
}

impl Overrides {
    pub fn block(&mut self, subject: Subject) {
        if let Subject::Range(range) = &subject {
            self.prefix_lens.insert(range.prefix_len());
        }
        self.blocked.insert(subject);
    }

    fn allowance(&self, limit: &Limit, caller: &Caller) -> Option<Allowance> {
        let numbers = self.numbers.get(&limit.id.hash())?;
        let mut names = caller.subjects().filter(|name| limit.key.can_single_out(name, caller));
        names.find_map(|name| numbers.get(&name).copied())
    }
}

#[derive(Debug, Default)]
pub struct RuntimeOverrides {
    /// For each adaptive limit, by index.
    controllers: Vec<Option<Arc<AdaptiveController>>>,
    /// Shared with those of earlier and later configs. It is unset until the first override, so
    /// that requests skip the `ArcSwap` load.
    overrides: Arc<OnceLock<ArcSwap<Overrides>>>,
}

impl RuntimeOverrides {
    /// A limit that was in the `old` policy keeps its controller.
    pub fn new(policy: &Policy, old: Option<(&Policy, &Self)>) -> Self {
        let kept = |limit: &Limit| {
            let (policy, overrides) = old?;
            overrides.controller(policy.limit(limit.name())?).cloned()
        };
        let controller = |limit: &Limit| limit.adaptive.map(|_| kept(limit).unwrap_or_default());
        let overrides = old.map(|(_, overrides)| overrides.overrides.clone()).unwrap_or_default();
        Self { controllers: policy.all_limits().map(controller).collect(), overrides }
    }

    pub fn controller(&self, limit: &Limit) -> Option<&Arc<AdaptiveController>> {
        self.controllers.get(limit.index)?.as_ref()
    }

    pub fn set_overrides(&self, overrides: Overrides) {
        let is_empty = overrides.blocked.is_empty() && overrides.numbers.is_empty();
        if !is_empty || self.overrides.get().is_some() {
            self.overrides.get_or_init(ArcSwap::default).store(Arc::new(overrides));
        }
    }

    fn current(&self) -> Option<Guard<Arc<Overrides>>> {
        self.overrides.get().map(ArcSwap::load)
    }

    pub fn blocks(&self, caller: &Caller) -> bool {
        let Some(overrides) = self.current() else { return false };
        let ranges =
            overrides.prefix_lens.iter().filter_map(|&len| Subject::range_around(caller.ip, len));
        caller.subjects().chain(ranges).any(|name| overrides.blocked.contains(&name))
    }

    /// A blocked key is refused whether or not it could be verified.
    pub fn blocks_any<Keys: Iterator<Item = ApiKeyId>>(&self, keys: impl FnOnce() -> Keys) -> bool {
        let Some(overrides) = self.current() else { return false };
        let blocked = &overrides.blocked;
        !blocked.is_empty() && keys().any(|key| blocked.contains(&Subject::ApiKey(key)))
    }

    /// The caller's numbers as they are just now, and where they come from.
    pub fn allowance(&self, limit: &Limit, caller: &Caller) -> (Allowance, QuotaSource) {
        let overridden = self.current().and_then(|overrides| overrides.allowance(limit, caller));
        let (mut allowance, source) = match overridden {
            Some(allowance) => (allowance, QuotaSource::Override),
            None => limit.allowances.of(caller),
        };

        if let Allowance::Limited(quota) = &mut allowance {
            *quota = limit.on_calendar(self.adapt(limit, *quota), caller);
        }
        (allowance, source)
    }

    fn adapt(&self, limit: &Limit, quota: Quota) -> Quota {
        match self.controller(limit).map(|controller| controller.factor()) {
            Some(factor) if factor < 1.0 => quota.scaled(factor, limit.costs.max()),
            _ => quota,
        }
    }
}
