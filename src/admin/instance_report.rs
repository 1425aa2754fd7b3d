//! What one instance says about itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::api::{Instance, Ranked, Rankings, Rates, Refusal, Who};
use crate::policy::{Policy, Subject};
use crate::telemetry::LimitResult;
use crate::telemetry::top_callers::{LimitTraffic, Ranking, TopCallers};

/// With many limits, each ranks fewer callers, so that a report stays small.
const MAX_RANKED: usize = 2000;

/// A stored format, which instances of other releases read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub instance: Instance,
    /// Only those that have seen requests lately.
    limits: BTreeMap<String, (Rates, Rankings)>,
    pub refusals: Vec<Refusal>,
}

impl Report {
    pub fn new(instance: Instance, policy: &Policy, top_callers: &TopCallers) -> Self {
        Self {
            instance,
            limits: active_limits(policy, top_callers),
            refusals: refusals(policy, top_callers),
        }
    }

    pub fn rates(&self, limit: &str) -> Option<Rates> {
        self.limits.get(limit).map(|(rates, _)| *rates)
    }

    /// Those among its top callers and its refusals.
    pub fn tenants(&self) -> impl Iterator<Item = &Arc<str>> {
        let ranked = self.limits.values().flat_map(|(_, rankings)| &rankings.heaviest);
        let refused = self.refusals.iter().flat_map(|refusal| &refusal.caller);
        ranked.map(|row| &row.who).chain(refused).filter_map(|Who(name)| match name {
            Subject::Tenant(name) => Some(name),
            _ => None,
        })
    }

    pub fn rankings(&self, limit: &str) -> Option<&Rankings> {
        self.limits.get(limit).map(|(_, rankings)| rankings)
    }
}

fn active_limits(policy: &Policy, top_callers: &TopCallers) -> BTreeMap<String, (Rates, Rankings)> {
    let active: Vec<_> = policy
        .all_limits()
        .map(|limit| (limit, top_callers.activity(limit.id.hash())))
        .filter(|(_, activity)| !activity.is_idle())
        .collect();
    let most = (MAX_RANKED / 2 / active.len().max(1)).max(1);

    let mut limits = BTreeMap::new();
    for (limit, LimitTraffic { rates, heaviest, most_refused }) in active {
        let rates = Rates {
            admitted: rates[LimitResult::Allowed] + rates[LimitResult::Delayed],
            refused: rates[LimitResult::Refused],
            would_refuse: rates[LimitResult::ShadowRefused] + rates[LimitResult::SoftRefused],
        };
        let rankings =
            Rankings { heaviest: ranked(heaviest, most), most_refused: ranked(most_refused, most) };
        limits.insert(limit.name().into(), (rates, rankings));
    }
    limits
}

fn refusals(policy: &Policy, top_callers: &TopCallers) -> Vec<Refusal> {
    let names: BTreeMap<_, _> =
        policy.all_limits().map(|limit| (limit.id.hash(), limit.name())).collect();
    let refusals = top_callers.refusals().into_iter().filter_map(|refused| {
        Some(Refusal {
            limit: names.get(&refused.limit)?.to_string(),
            caller: refused.caller.subjects().map(Who).collect(),
            plan: refused.caller.plan.as_deref().map(Into::into),
            count: refused.count,
            last: refused.last.unix_seconds(),
        })
    });
    refusals.collect()
}

pub fn ranked(ranking: Ranking, most: usize) -> Vec<Ranked> {
    let rows = ranking.into_iter().take(most);
    rows.map(|(subject, requests)| Ranked { who: Who(subject), requests }).collect()
}
