//! Validated, immutable limits: which requests each covers, who is counted, and by what numbers.

mod caller;
mod cost;
mod display;
mod header_alias;
mod host;
mod index;
mod key;
mod key_part;
mod limit;
mod match_mode;
mod matcher;
mod networks;
mod path;
mod path_pattern;
mod path_regex;
mod preflight;
mod request;
mod request_body;
mod subject;

use smallvec::SmallVec;

pub use self::caller::{ApiKeyId, Caller, Callers};
pub use self::cost::{Costs, InvalidCost, Refunds, StatusPattern};
pub use self::header_alias::{cgi_equivalent, in_any_spelling};
pub use self::host::{HostPattern, normal_host};
pub use self::index::Index;
pub use self::key::KeySpec;
pub use self::key_part::KeyPart;
pub use self::limit::{Allowance, Allowances, Limit, Mode, QuotaSource, Reserve, Tracking};
pub use self::match_mode::MatchMode;
pub use self::matcher::{Matcher, Matchers, PathMatch, ValueTest};
pub use self::networks::{Networks, address_key, client_network};
pub use self::path::Path;
pub use self::path_pattern::PathPattern;
pub use self::preflight::{Origins, Preflights};
pub use self::request::Request;
pub use self::request_body::{Body, ReadBody};
pub use self::subject::Subject;
use crate::llm::Prices;

#[derive(Debug, Default)]
pub struct Policy {
    /// Sorted by name, so that the order in the file decides nothing.
    pub limits: Vec<Limit>,
    /// Addresses that are refused outright.
    pub deny: Networks,
    /// Addresses to which no limit applies.
    pub exempt: Networks,
    pub preflights: Option<Preflights>,
    pub prices: Prices,
    /// Whether any limit reads a request's body.
    pub reads_bodies: bool,
    /// Whether any limit has `record` or `notify_at`.
    pub tracks_usage: bool,
    /// Whether any limit has `adaptive`.
    pub adapts: bool,
    index: Index,
}

impl Policy {
    pub fn new(
        limits: Vec<Limit>,
        deny: Networks,
        exempt: Networks,
        preflights: Option<Preflights>,
        prices: Prices,
    ) -> Self {
        let matchers = limits
            .iter()
            .flat_map(|limit| limit.matches.0.iter().map(|matcher| (limit.index, matcher)));
        let index = Index::new(matchers);
        let reads_bodies = limits.iter().any(Limit::reads_body);
        let tracks_usage = limits.iter().any(|limit| limit.tracking.is_some());
        let adapts = limits.iter().any(|limit| limit.adaptive.is_some());
        Self { limits, deny, exempt, preflights, prices, reads_bodies, tracks_usage, adapts, index }
    }

    pub fn limit(&self, name: &str) -> Option<&Limit> {
        match self.limits.binary_search_by_key(&name, Limit::name) {
            Ok(index) => self.limits.get(index),
            Err(_) => self.preflight_limit().filter(|limit| limit.name() == name),
        }
    }

    /// `index` is that of one of this policy's limits.
    pub fn limit_at(&self, index: usize) -> &Limit {
        match &self.preflights {
            Some(preflights) if index == self.limits.len() => &preflights.limit,
            _ => &self.limits[index],
        }
    }

    pub fn is_preflight(&self, request: &Request<'_>, caller: &Caller) -> bool {
        self.preflights.as_ref().is_some_and(|preflights| preflights.include(request, caller))
    }

    pub fn is_for_preflights(&self, limit: &Limit) -> bool {
        limit.index == self.limits.len()
    }

    /// The limits that may apply to a request, in order.
    pub fn candidates<'p>(
        &'p self,
        request: &Request<'_>,
        caller: &Caller,
    ) -> impl Iterator<Item = &'p Limit> + use<'p> {
        let (preflight, shortlist) = if self.is_preflight(request, caller) {
            (self.preflight_limit(), SmallVec::new())
        } else {
            (None, self.index.shortlist(request, Some(caller)))
        };
        preflight.into_iter().chain(shortlist.into_iter().map(|index| &self.limits[index]))
    }

    /// In the order of their `index`, with the one for preflights last.
    pub fn all_limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().chain(self.preflight_limit())
    }

    fn preflight_limit(&self) -> Option<&Limit> {
        self.preflights.as_ref().map(|preflights| &preflights.limit)
    }
}
