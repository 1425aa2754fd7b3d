//! The API's requests and replies. Times are in Unix seconds.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Who, WhoWithKey};
use crate::config::Role;
use crate::llm::Unit;
use crate::usage::UsageRow;

macro_rules! requests {
    ($($item:item)*) => {$(
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        $item
    )*};
}

/// Replies may gain fields, so unknown ones are let through.
macro_rules! replies {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        $item
    )*};
}

/// Further parts of a key, by their names in the config, as in `{"path:id": "42"}` or
/// `{"attr:job": "export"}`. `plan` gives the caller's plan, if Tidegate cannot know it.
pub type Parts = BTreeMap<String, String>;

requests! {
    pub struct GetStatus {}
    pub struct GetTop {}
    pub struct ListOverrides {}
    pub struct GetAudit {}

    pub struct Dismiss {
        /// As in the status's `missing`.
        pub name: String,
    }

    pub struct Inspect {
        /// May be left out if `parts` has all that a key needs.
        pub who: Option<WhoWithKey>,
        /// Further parts of a key, as in `{"path:id": "42"}` or `{"attr:job": "export"}`; or `plan`.
        #[serde(default)]
        pub parts: Parts,
    }

    pub struct Reset {
        /// May be left out if `parts` has all that a key needs.
        pub who: Option<Who>,
        /// Further parts of a key, as in `{"path:id": "42"}` or `{"attr:job": "export"}`.
        #[serde(default)]
        pub parts: Parts,
        /// Without it, every limit that counts this caller apart from others.
        pub limit: Option<String>,
        pub reason: Option<String>,
    }

    pub struct SetOverride {
        pub who: Who,
        pub limit: String,
        pub numbers: Numbers,
        /// As in "24h".
        pub duration: String,
        pub reason: String,
    }

    pub struct RemoveOverride {
        pub who: Who,
        /// Without it, all of this caller's.
        pub limit: Option<String>,
        pub reason: Option<String>,
    }

    pub struct Block {
        pub who: Who,
        pub duration: String,
        pub reason: String,
    }

    pub struct Unblock {
        pub who: Who,
        pub reason: Option<String>,
    }

    pub struct GetUsage {
        /// A tenant or a user. Without it, everyone.
        pub who: Option<Who>,
        pub limit: Option<String>,
        /// The first day, as in 2027-01-01. Without it, the first of the month that `to` is in.
        pub from: Option<String>,
        /// The last day, which is included. Without it, today.
        pub to: Option<String>,
        /// A row for each day, and not one for all of them.
        #[serde(default)]
        pub by_day: bool,
        /// The `next` of the page before. Send that page's `from` and `to` with it.
        pub page: Option<u16>,
    }
}

replies! {
    /// As a plan's are written in the config.
    #[serde(deny_unknown_fields)]
    pub struct Numbers {
        pub rate: Option<String>,
        pub burst: Option<u64>,
        pub concurrency: Option<u64>,
    }

    /// An override, or without `limit` a block. The API and the stored format call either a decree.
    pub struct OverrideOrBlock {
        pub who: Who,
        pub limit: Option<String>,
        pub numbers: Option<Numbers>,
        pub reason: String,
        pub expires: u64,
    }

    /// An override or a block that has just been set, or ended.
    pub struct Issued {
        #[serde(flatten)]
        pub decree: OverrideOrBlock,
        /// Reasons why it may not do what was meant.
        #[serde(default)]
        pub warnings: Vec<String>,
    }

    pub struct Status {
        /// "memory", or where Redis is.
        pub store: String,
        /// Why other instances may be missing.
        pub incomplete: Option<String>,
        /// Whether two instances with the same front ends have different configs.
        pub configs_differ: bool,
        pub instances: Vec<Instance>,
        #[serde(default)]
        pub missing: Vec<MissingInstance>,
        pub limits: Vec<LimitSummary>,
        pub actor: Actor,
    }

    /// It stopped reporting without leaving the fleet. It is listed until its name is back, the
    /// fleet is as large as it was, it is dismissed, or a day has passed.
    pub struct MissingInstance {
        pub id: String,
        pub name: String,
        pub last_seen: u64,
    }

    /// Whose token a request has.
    pub struct Actor {
        pub name: String,
        pub role: Role,
    }

    pub struct Audit {
        /// The oldest first.
        pub entries: Vec<AuditEntry>,
        /// Why changes that were made through other instances may be missing.
        pub incomplete: Option<String>,
    }

    pub struct AuditEntry {
        pub time: u64,
        /// The name of the token.
        pub actor: String,
        pub action: Action,
        /// Null for a reset by parts alone, and for a dismissal.
        pub who: Option<Who>,
        /// The limits, numbers and duration, in words.
        pub detail: String,
        pub reason: Option<String>,
    }

    #[derive(Copy)]
    #[serde(rename_all = "snake_case")]
    pub enum Action {
        Reset,
        Override,
        RemoveOverride,
        Block,
        Unblock,
        Dismiss,
    }

    pub struct UsagePage {
        /// Each has its whole total, so pages need no adding up.
        pub rows: Vec<UsageRow>,
        /// Null on the last page. An earlier one may have no rows.
        pub next: Option<u16>,
        pub from: String,
        pub to: String,
        /// What `units` counts, by limit.
        pub units: BTreeMap<String, Unit>,
    }

    pub struct Instance {
        pub id: String,
        pub name: String,
        pub version: String,
        pub config_digest: String,
        /// "proxy" and the protocols of its decision services, sorted.
        #[serde(default = "only_a_proxy")]
        pub front_ends: Vec<String>,
        pub started: u64,
        pub redis_latency_ms: Option<f64>,
        /// Whether it is making decisions without Redis.
        pub fallback: bool,
        /// It has not reported lately: it has died, or cannot reach Redis.
        pub silent: bool,
        pub draining: bool,
        /// What else needs attention, in words.
        #[serde(default)]
        pub problems: Vec<String>,
        /// At most 100, and those with a problem first.
        #[serde(default)]
        pub upstreams: Vec<UpstreamAddress>,
    }

    pub struct UpstreamAddress {
        pub upstream: String,
        pub address: String,
        /// In words. An address with one is passed over, if there is another.
        pub problem: Option<String>,
    }

    #[schemars(rename = "LimitStatus")]
    pub struct LimitSummary {
        pub name: String,
        pub mode: String,
        pub concurrency: bool,
        pub description: String,
        pub rates: Rates,
    }

    /// Requests a second, over the last few seconds.
    #[derive(Copy, Default)]
    pub struct Rates {
        pub admitted: f64,
        pub refused: f64,
        pub would_refuse: f64,
    }

    pub struct Top {
        pub minutes: usize,
        pub incomplete: Option<String>,
        pub limits: BTreeMap<String, Rankings>,
    }

    pub struct Rankings {
        pub heaviest: Vec<Ranked>,
        /// For a limit that is not enforced, those whom it would have refused.
        pub most_refused: Vec<Ranked>,
    }

    pub struct Ranked {
        pub who: Who,
        /// At least this many.
        pub requests: u64,
    }

    pub struct Inspection {
        /// Missing if only parts were given.
        pub who: Option<Who>,
        pub tenant: Option<String>,
        pub plan: Option<String>,
        /// Set if the config denies this address, or exempts it.
        pub address_rule: Option<String>,
        pub limits: Vec<Standing>,
        pub skipped: Vec<Skipped>,
        /// Those that cover the caller, and blocks on any of their API keys.
        pub decrees: Vec<OverrideOrBlock>,
        /// The latest 20.
        pub refusals: Vec<Refusal>,
        /// By limit, of all the refusals that are kept.
        #[serde(default)]
        pub refusal_totals: BTreeMap<String, RefusalTotal>,
        /// The limits on which this caller can have an override.
        #[serde(default)]
        pub overridable: Vec<String>,
        /// The caller is an API key that is nobody's, so its requests count as anonymous.
        #[serde(default)]
        pub unknown_key: bool,
        /// What is not known for sure about the caller, in words.
        #[serde(default)]
        pub notes: Vec<String>,
    }

    pub struct Standing {
        pub limit: String,
        pub mode: String,
        pub allowance: String,
        /// What the numbers count. Dollars are counted in millionths.
        #[serde(default)]
        pub unit: Unit,
        /// Whether the limit keeps daily totals.
        #[serde(default)]
        pub recorded: bool,
        /// "override", "tenant", "plan" or "default"; or "unknown", with the plan.
        pub source: String,
        /// Missing if the caller is unlimited or denied, or if the plan is unknown.
        pub usage: Option<Usage>,
        /// If the plan is unknown: the most units that are in use under any plan.
        #[serde(default)]
        pub used: Option<u64>,
    }

    pub struct Usage {
        pub capacity: u64,
        pub remaining: u64,
        /// Seconds until an ordinary request would pass; 0 if it would now.
        pub retry_after: u64,
        /// Seconds until all of it is back.
        pub full_after: u64,
        /// Seconds left of a ban.
        pub banned_for: Option<u64>,
        /// Each instance counts this limit by itself, and these are the numbers of the one asked.
        pub this_instance_only: bool,
    }

    pub struct Skipped {
        pub limit: String,
        /// The part of its key that would have to be given.
        pub needs: String,
    }

    pub struct Refusal {
        pub limit: String,
        /// All of the caller's names.
        pub caller: Vec<Who>,
        pub plan: Option<String>,
        pub count: u64,
        pub last: u64,
    }

    #[derive(Default)]
    pub struct RefusalTotal {
        pub count: u64,
        pub last: u64,
    }

    pub struct Cleared {
        pub limits: Vec<String>,
        pub skipped: Vec<Skipped>,
        pub left_alone: Vec<LeftAlone>,
    }

    /// A bucket that was not cleared, because it is not this caller's alone.
    pub struct LeftAlone {
        pub limit: String,
        /// In words.
        pub shared_by: String,
        /// The command that clears it for all of them.
        pub command: String,
    }
}

/// Releases that name no front ends have no other.
fn only_a_proxy() -> Vec<String> {
    vec!["proxy".into()]
}

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.rate.clone(),
            self.burst.map(|burst| format!("burst {burst}")),
            self.concurrency.map(|slots| format!("{slots} in flight")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Display for LeftAlone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, shared_by, command } = self;
        write!(f, "`{limit}` is shared by {shared_by}, and was left alone (to clear it: {command})")
    }
}
