//! Where a lookup or a token can name any plan, a misspelt one shows only by looking like another.

use std::collections::BTreeSet;

use super::Context;
use crate::policy::Limit;

/// Each name is compared with every other.
const MAX_PLANS: usize = 500;

pub fn warn(limits: &[Limit], context: &mut Context<'_>) {
    if !context.capabilities.unlisted_plans {
        return;
    }
    let mut plans: BTreeSet<_> = context.identity.tenants.plans().collect();
    for limit in limits {
        let matchers = limit.matches.0.iter().chain(&limit.except.0);
        let named =
            matchers.flat_map(|matcher| &matcher.plans).chain(limit.allowances.plans.keys());
        plans.extend(named.map(String::as_str));
    }

    let plans: Vec<_> = plans.into_iter().take(MAX_PLANS).collect();
    for (nth, one) in plans.iter().enumerate() {
        for other in plans[nth + 1..].iter().filter(|other| are_alike(one, other)) {
            let warning = format!("the plans `{one}` and `{other}` look alike; is one misspelt?");
            context.warnings.push(warning);
        }
    }
}

/// One slip apart, but not two of a series such as `tier1` and `tier2`, or `plan-a` and `plan-b`.
fn are_alike(one: &str, other: &str) -> bool {
    if [one, other].iter().any(|name| !(3..=64).contains(&name.len())) {
        return false;
    }
    let is_series = one != other && series(one) == series(other);
    !is_series && strsim::osa_distance(&one.to_lowercase(), &other.to_lowercase()) <= 1
}

/// The name without its digits, and without words of one letter.
fn series(name: &str) -> String {
    let words = name.split(['-', '_', '.', ' ']).filter(|word| word.len() > 1);
    words.flat_map(str::chars).filter(|c| !c.is_ascii_digit()).collect()
}
