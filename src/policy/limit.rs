//! One limit, and the numbers that it has for each kind of caller.

use std::collections::BTreeMap;

use http::StatusCode;

use super::{Caller, KeySpec, Matchers};
use crate::algorithm::{Counter, OnFailure, Quota};

#[derive(Debug)]
pub struct Limit {
    /// The position in [`Policy::limits`](super::Policy::limits).
    pub index: usize,
    pub counter: Counter,
    pub key: KeySpec,
    pub matches: Matchers,
    pub except: Matchers,
    pub allowances: Allowances,
    /// The status of a refusal.
    pub status: StatusCode,
    pub on_failure: OnFailure,
}

impl Limit {
    pub fn name(&self) -> &str {
        self.counter.name()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    Limited(Quota),
    Unlimited,
    Deny,
}

#[derive(Debug)]
pub struct Allowances {
    pub own: Allowance,
    pub plans: BTreeMap<String, Allowance>,
    pub tenants: BTreeMap<String, Allowance>,
}

impl Allowances {
    /// The tenant's beats the plan's, which beats the limit's own.
    pub fn of(&self, caller: &Caller) -> Allowance {
        let tenant = || self.tenants.get(caller.tenant.as_deref()?);
        let plan = || self.plans.get(caller.plan.as_deref()?);
        *tenant().or_else(plan).unwrap_or(&self.own)
    }
}
