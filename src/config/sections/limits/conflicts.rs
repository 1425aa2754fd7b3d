//! Fields of a limit that cannot go together. Its numbers are checked in `quota`, since each plan
//! has its own.

use super::LimitSection;
use super::context::clash;
use crate::algorithm::Scope;
use crate::config::key_path::KeyPath;
use crate::config::value::Parsed;
use crate::config::{Error, RateSpec};

#[derive(Clone, Copy)]
struct Field {
    name: &'static str,
    is_set: bool,
}

pub fn check(at: &KeyPath<'_>, limit: &LimitSection) -> Result<(), Error> {
    let field = |name, is_set| Field { name, is_set };
    let adaptive = field("adaptive", limit.adaptive.is_some());
    let algorithm = field("algorithm", limit.algorithm.is_some());
    let ban = field("ban", limit.ban.is_some());
    let cost = field("cost", limit.cost.is_some());
    let cost_header = field("cost_header", limit.cost_header.is_some());
    let costs = field("costs", !limit.costs.0.is_empty());
    let count_status = field("count_status", limit.count_status.is_some());
    let on_failure = field("on_failure", limit.on_failure.is_some());
    let mut plans = limit.plans.values().chain(limit.tenants.values());
    let queue = field("queue", limit.queue.is_some() || plans.any(|plan| plan.0.queue.is_some()));
    let refund_status = field("refund_status", limit.refund_status.is_some());
    let reserve = field("reserve", limit.reserve.is_some());
    let slots = field("concurrency", limit.concurrency.is_some());
    let status = field("status", limit.status.is_some());
    let unshared = field("scope", limit.scope.is_some_and(|Parsed(scope)| scope != Scope::Shared));
    let uncounted = field("rate", counts_nothing(limit));
    let denying =
        field("rate", uncounted.is_set && matches!(limit.rate, Some(Parsed(RateSpec::Deny))));

    let forbid = |fields: &[Field], with: Field, why| match fields
        .iter()
        .find(|field| field.is_set && with.is_set)
    {
        Some(field) => Err(clash(at, field.name, with.name, why)),
        None => Ok(()),
    };
    if limit.unit().is_metered() {
        let unit = limit.unit().name();
        let is_partitioned = matches!(limit.scope, Some(Parsed(Scope::Partitioned)));
        let metered = field(unit, true);
        forbid(&[cost, costs, cost_header], metered, "the model's usage is the cost")?;
        forbid(&[field("scope", is_partitioned)], metered, "one reservation can exceed a share")?;
    }
    forbid(&[algorithm], slots, "algorithms measure rates")?;
    forbid(&[cost_header, count_status, refund_status], slots, "a slot is always given back")?;
    forbid(&[ban], slots, "it is not the next caller's fault that all slots are taken")?;
    forbid(&[ban], reserve, "a refusal would keep out those whom the reserve is for")?;
    forbid(&[refund_status], count_status, "keep one of the two")?;
    forbid(&[reserve], queue, "a queue serves everyone in order")?;
    forbid(&[status], denying, "\"deny\" always answers 403")?;
    forbid(&[on_failure], unshared, "only a shared limit waits for Redis")?;
    forbid(
        &[ban, reserve, cost, costs, cost_header, count_status, refund_status, adaptive],
        uncounted,
        "nothing is counted when that is \"unlimited\" or \"deny\"",
    )
}

fn counts_nothing(limit: &LimitSection) -> bool {
    matches!(limit.rate, Some(Parsed(RateSpec::Unlimited | RateSpec::Deny)))
        && !limit.record
        && limit.plans.is_empty()
        && limit.tenants.is_empty()
}
