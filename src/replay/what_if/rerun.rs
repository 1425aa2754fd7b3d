//! Plays a limit's recording again, through the algorithms that the stores use.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::time::Duration;
use std::{io, iter};

use toml::Table;

use super::Numbers;
use crate::algorithm::{CallerKey, Check, Quota, Timestamp, Usage, micros};
use crate::limiter::upfront_units;
use crate::policy::Limit;
use crate::replay::refusals::Refusals;
use crate::replay::stats::{LimitStats, Recorded, Terms};

pub struct Rerun<'a> {
    pub limit: &'a Limit,
    pub stats: &'a LimitStats,
    /// The limit as the config writes it.
    pub table: &'a Table,
}

/// The most that a caller had in use at once, or would have had with no limit.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    pub units: u64,
    /// Whether the caller has the limit's own numbers, rather than a plan's or a tenant's.
    pub is_ordinary: bool,
}

/// Every bucket's usage, during one run.
struct Buckets {
    usage: Vec<Usage>,
    /// The end, the bucket and the cost of each slot that is held.
    slots: BinaryHeap<Reverse<(Timestamp, u32, u64)>>,
}

impl Rerun<'_> {
    pub fn refusals(&self, numbers: Numbers) -> io::Result<Refusals> {
        let mut refusals = self.stats.denials.clone();
        let play = |buckets: &mut Buckets, now, request: &Recorded, check: &Check| {
            let is_refused = request.buckets().any(|bucket| !buckets.of(bucket).fits(check, now));
            if is_refused {
                refusals.add(request.caller, now);
            }
            let is_stopped =
                self.terms(request).is_refused_by_another || (is_refused && check.enforced);
            for bucket in request.buckets() {
                let usage = buckets.of(bucket);
                if is_refused && !usage.fits(check, now) {
                    usage.note_refusal(check, now);
                } else if !is_stopped {
                    buckets.charge(bucket, request, check, now);
                }
            }
        };
        self.run(|terms| self.quota_under(numbers, terms), play)?;
        Ok(refusals)
    }

    /// By the caller's number.
    pub fn peaks(&self) -> io::Result<Vec<Peak>> {
        let mut peaks = vec![Peak::default(); self.stats.callers.len()];
        let measure = |buckets: &mut Buckets, now, request: &Recorded, check: &Check| {
            let (peak, terms) = (&mut peaks[request.caller as usize], self.terms(request));
            peak.is_ordinary |= terms.tier.is_none();
            for bucket in request.buckets() {
                let used = check.quota.capacity() - buckets.of(bucket).room(check.quota, now);
                peak.units = peak.units.max(self.need(used.into(), request, 1) as u64);
                if !terms.is_refused_by_another {
                    buckets.charge(bucket, request, check, now);
                }
            }
        };
        self.run(|terms| terms.quota.unbounded(), measure)?;
        Ok(peaks)
    }

    /// The burst that each caller needs at `count` for each `period`. The search for a rate calls
    /// this many times, so it does the bucket's sums itself, in parts of a unit.
    pub fn bursts_needed(&self, count: u64, period: Duration) -> io::Result<Vec<u64>> {
        let (count, parts) = (u128::from(count), u128::from(micros(period)));
        let mut levels = vec![(Timestamp::EPOCH, 0u128); self.stats.callers.bucket_count()];
        let mut deepest = vec![0; self.stats.callers.len()];
        self.stats.recording.for_each(|now, request| {
            let is_charged = !self.terms(request).is_refused_by_another;
            let spent = if is_charged { request.settled.unwrap_or(request.cost) } else { 0 };
            let own = &mut deepest[request.caller as usize];
            for bucket in request.buckets() {
                let (at, level) = &mut levels[bucket as usize];
                let used =
                    level.saturating_sub(u128::from(now.as_micros() - at.as_micros()) * count);
                *own = self.need(used, request, parts).max(*own);
                (*at, *level) = (now, used + u128::from(spent) * parts);
            }
        })?;
        Ok(deepest.iter().map(|most| most.div_ceil(parts).try_into().unwrap_or(u64::MAX)).collect())
    }

    /// The capacity that `request` needs on top of `used`, with each unit in so many `parts`.
    fn need(&self, used: u128, request: &Recorded, parts: u128) -> u128 {
        let cost = u128::from(request.cost) * parts;
        if !self.limit.unit.is_metered() {
            return used + cost;
        }
        // At most half of the capacity is reserved, so twice what is used leaves room for any call.
        let settled = request.settled.map_or(cost, |settled| u128::from(settled) * parts);
        used + cost.min(used).max(settled).max(parts)
    }

    fn run(
        &self,
        quota: impl Fn(&Terms) -> Quota,
        mut each: impl FnMut(&mut Buckets, Timestamp, &Recorded, &Check),
    ) -> io::Result<()> {
        let Self { limit, stats, .. } = *self;
        let check = |terms: &Terms, cost| {
            let (quota, reserve) = (quota(terms), limit.reserve.as_ref());
            let reserved =
                reserve.filter(|_| terms.leaves_reserve).map_or(0, |own| own.units(quota));
            let cost =
                if limit.unit.is_metered() { upfront_units(limit.unit, cost, quota) } else { cost };
            limit.check(CallerKey([0; 12]), quota, cost, reserved)
        };
        // Most requests cost what the last one on their terms did.
        let mut checks: Vec<_> = stats.terms.iter().map(|terms| (1, check(terms, 1))).collect();
        let usage = vec![Usage::default(); stats.callers.bucket_count()];
        let mut buckets = Buckets { usage, slots: BinaryHeap::new() };

        stats.recording.for_each(|now, request| {
            let (cost, last) = &mut checks[request.terms as usize];
            if *cost != request.cost {
                (*cost, *last) = (request.cost, check(self.terms(request), request.cost));
            }
            buckets.free_slots(last, now);
            each(&mut buckets, now, request, last);
        })
    }

    fn terms(&self, request: &Recorded) -> &Terms {
        &self.stats.terms[request.terms as usize]
    }

    /// A plan that leaves out `rate` has the limit's, and so moves with it.
    fn quota_under(&self, numbers: Numbers, Terms { quota, tier, .. }: &Terms) -> Quota {
        let Some((kind, name)) = tier else { return numbers.quota(*quota).unwrap_or(*quota) };
        let fields = self.table.get(*kind).and_then(|tiers| tiers.get(&**name)?.as_table());
        let inherits = |field| fields.is_some_and(|fields| !fields.contains_key(field));
        if !quota.algorithm().is_bucket() || !inherits("rate") {
            return *quota;
        }
        let burst = if inherits("burst") { numbers.burst } else { Some(quota.burst()) };
        Numbers { burst, ..numbers }.quota(*quota).unwrap_or(*quota)
    }
}

impl Recorded {
    fn buckets(&self) -> impl Iterator<Item = u32> {
        iter::once(self.bucket).chain(self.more_buckets.iter().copied())
    }
}

impl Buckets {
    fn of(&mut self, bucket: u32) -> &mut Usage {
        &mut self.usage[bucket as usize]
    }

    fn charge(&mut self, bucket: u32, request: &Recorded, check: &Check, now: Timestamp) {
        if check.is_slot() {
            let end = now + Duration::from_micros(request.settled.unwrap_or(0));
            self.slots.push(Reverse((end, bucket, check.cost)));
        }
        let cost = request.settled.filter(|_| !check.is_slot()).unwrap_or(check.cost);
        let usage = self.of(bucket);
        match cost.cmp(&check.cost) {
            Ordering::Less => {
                let mark = usage.spend(check.cost, check, now).reset;
                usage.refund(check.cost - cost, mark, check, now);
            }
            _ if cost > 0 => usage.add(cost, check, now),
            _ => {}
        }
    }

    fn free_slots(&mut self, check: &Check, now: Timestamp) {
        while let Some(&Reverse((end, bucket, cost))) = self.slots.peek()
            && end <= now
        {
            self.of(bucket).refund(cost, now, check, now);
            self.slots.pop();
        }
    }
}
