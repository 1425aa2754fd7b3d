//! What a replay keeps for each limit.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::callers::{Callers, Sender};
use super::recording::Recording;
use super::refusals::Refusals;
use crate::algorithm::{Quota, micros};
use crate::policy::{Allowance, KeyPart, Limit, QuotaSource};
use crate::store::Charge;

pub struct LimitStats {
    pub matched: u64,
    pub refusals: Refusals,
    pub waits: Waits,
    pub callers: Callers,
    /// Those of `refusals` that no numbers would change.
    pub denials: Refusals,
    /// A log may come from a pipe, so other numbers are tried on this.
    pub recording: Recording<Recorded>,
    pub terms: Vec<Terms>,
    term_numbers: HashMap<Terms, u32>,
    has_a_bucket_for_each_caller: bool,
}

/// One request, in about ten bytes.
#[derive(Serialize, Deserialize)]
pub struct Recorded {
    pub caller: u32,
    pub bucket: u32,
    /// Only an ambiguous request has any.
    pub more_buckets: Vec<u32>,
    /// A position in the limit's list of terms.
    pub terms: u32,
    /// For tokens and dollars it is the estimate, of which only a part may be reserved.
    pub cost: u64,
    /// The cost that the response made of it. For a slot, how many microseconds it was held.
    pub settled: Option<u64>,
}

/// The requests that stood in a queue.
#[derive(Default)]
pub struct Waits {
    pub count: u64,
    pub total: Duration,
    pub longest: Duration,
}

/// What many requests have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Terms {
    pub quota: Quota,
    /// The table, `plans` or `tenants`, and the name in it. `None` for the limit's own numbers.
    pub tier: Option<(&'static str, Arc<str>)>,
    pub leaves_reserve: bool,
    /// Then this limit is asked, and not charged.
    pub is_refused_by_another: bool,
}

/// What became of a request, beyond this limit's charges.
pub struct Fate {
    pub estimate: Option<u64>,
    pub final_cost: Option<u64>,
    pub is_refused_by_another: bool,
}

impl LimitStats {
    pub fn new(limit: &Limit) -> Self {
        // A request that is denied has no bucket to know its caller by.
        let tiers = limit.allowances.plans.values().chain(limit.allowances.tenants.values());
        let denies = tiers.chain([&limit.allowances.own]).any(|own| *own == Allowance::Deny);
        let is_plain = |part: &KeyPart| *part == KeyPart::Ip || part.is_verified_identity();
        Self {
            has_a_bucket_for_each_caller: limit.key.parts().iter().all(is_plain)
                && !denies
                && !limit.reads_body(),
            matched: 0,
            refusals: Refusals::default(),
            waits: Waits::default(),
            callers: Callers::default(),
            denials: Refusals::default(),
            recording: Recording::default(),
            terms: Vec::new(),
            term_numbers: HashMap::default(),
        }
    }

    /// `charges` are all that this limit has for one request.
    pub fn count(
        &mut self,
        limit: &Limit,
        charges: &[Charge],
        sender: &Sender<'_, '_>,
        fate: &Fate,
    ) -> io::Result<()> {
        let (Some(Charge { check, .. }), now) = (charges.first(), sender.entry.time) else {
            return Ok(());
        };
        let buckets: SmallVec<[_; 1]> =
            charges.iter().map(|charge| self.callers.bucket(charge.check.caller)).collect();
        let caller =
            self.callers.count(sender, self.has_a_bucket_for_each_caller.then_some(buckets[0]))?;

        self.matched += 1;
        let wait = charges.iter().filter_map(|charge| Some(charge.result.status()?.delay)).max();
        if charges.iter().any(|charge| charge.result.refuses()) {
            self.refusals.add(caller, now);
        } else if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
            self.waits.count += 1;
            self.waits.total = self.waits.total.saturating_add(wait);
            self.waits.longest = self.waits.longest.max(wait);
        }

        let tier = match limit.allowances.of(sender.caller).1 {
            QuotaSource::Tenant => sender.caller.tenant.clone().map(|name| ("tenants", name)),
            QuotaSource::Plan => sender.caller.plan.clone().map(|name| ("plans", name)),
            QuotaSource::Default | QuotaSource::Override => None,
        };
        let terms = self.number_of(Terms {
            quota: check.quota,
            tier,
            leaves_reserve: check.reserved > 0,
            is_refused_by_another: fate.is_refused_by_another,
        });
        let request = Recorded {
            caller,
            bucket: buckets[0],
            more_buckets: buckets[1..].into(),
            terms,
            cost: fate.estimate.unwrap_or(check.cost),
            settled: if check.is_slot() {
                sender.entry.duration.map(micros)
            } else {
                fate.final_cost
            },
        };
        self.recording.push(now, &request)
    }

    pub fn count_denial(&mut self, sender: &Sender<'_, '_>) -> io::Result<()> {
        let caller = self.callers.count(sender, None)?;
        self.matched += 1;
        self.refusals.add(caller, sender.entry.time);
        self.denials.add(caller, sender.entry.time);
        Ok(())
    }

    fn number_of(&mut self, terms: Terms) -> u32 {
        *self.term_numbers.entry(terms).or_insert_with_key(|terms| {
            self.terms.push(terms.clone());
            self.terms.len() as u32 - 1
        })
    }
}
