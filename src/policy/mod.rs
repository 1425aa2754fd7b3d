//! Validated, immutable limits: which requests each covers, who is counted, and by what numbers.

mod cost;
mod host;
mod index;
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
pub use index::Index;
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
    index: Index,
}

impl Policy {
    pub fn new(
        limits: Vec<Limit>,
        deny: Networks,
        exempt: Networks,
        preflights: Option<Preflights>,
    ) -> Self {
        let index = Index::new(
            limits
                .iter()
                .flat_map(|limit| limit.matches.0.iter().map(|matcher| (limit.index, matcher))),
        );
        Self { limits, deny, exempt, preflights, index }
    }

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
    pub fn candidates<'p>(
        &'p self,
        request: &Request<'_>,
        caller: &Caller,
    ) -> impl Iterator<Item = &'p Limit> + use<'p> {
        let preflights = self.preflights.as_ref().filter(|it| it.include(request, caller));
        let shortlist = preflights.is_none().then(|| self.index.shortlist(request, Some(caller)));
        let others = shortlist.unwrap_or_default().into_iter().map(|index| &self.limits[index]);
        preflights.map(|preflights| &preflights.limit).into_iter().chain(others)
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
