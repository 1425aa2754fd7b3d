//! Validated, immutable limits: which requests each covers, who is counted, and by what numbers.

mod cost;
mod host;
mod key;
mod limit;
mod matcher;
mod networks;
mod path;
mod pattern;
mod preflight;
mod request;
mod subject;
mod wording;

pub use cost::{Costs, JunkCost, Refunds, StatusPattern};
pub use host::{HostPattern, normal_host};
pub use key::{KeyPart, KeySpec};
pub use limit::{Allowance, Allowances, Limit, Mode, Reserve, Tier};
pub use matcher::{Hit, Matcher, Matchers, ValueTest};
pub use networks::{Networks, client_network};
pub use path::Path;
pub use pattern::PathPattern;
pub use preflight::{Origins, Preflights};
pub use request::{ApiKeyId, Caller, Request};
pub use subject::Subject;

#[derive(Debug, Default)]
pub struct Policy {
    /// Sorted by name, so that the order in the file decides nothing.
    pub limits: Vec<Limit>,
    /// Addresses that are refused outright.
    pub deny: Networks,
    /// Addresses to which no limit applies.
    pub exempt: Networks,
    pub preflights: Option<Preflights>,
}

impl Policy {
    pub fn limit(&self, name: &str) -> Option<&Limit> {
        match self.limits.binary_search_by_key(&name, Limit::name) {
            Ok(index) => self.limits.get(index),
            Err(_) => {
                self.preflights.as_ref().map(|it| &it.limit).filter(|limit| limit.name() == name)
            }
        }
    }

    pub fn is_preflight(&self, request: &Request<'_>, caller: &Caller) -> bool {
        self.preflights.as_ref().is_some_and(|preflights| preflights.include(request, caller))
    }

    /// The limits that may apply to a request, in order.
    pub fn candidates(&self, request: &Request<'_>, caller: &Caller) -> &[Limit] {
        match &self.preflights {
            Some(preflights) if preflights.include(request, caller) => {
                std::slice::from_ref(&preflights.limit)
            }
            _ => &self.limits,
        }
    }

    /// In the order of their `index`, with the one for preflights last.
    pub fn all_limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().chain(self.preflights.as_ref().map(|preflights| &preflights.limit))
    }
}

/// Which way a match cuts, and so who gets the benefit of the doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It brings a request under a limit: any plausible reading of the request will do.
    Tightens,
    /// It lets a request off: every reading must agree.
    Loosens,
}
