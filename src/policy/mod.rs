//! Validated, immutable limits: which requests each covers, who is counted, and by what numbers.

mod host;
mod key;
mod limit;
mod matcher;
mod networks;
mod path;
mod pattern;
mod preflight;
mod request;
mod wording;

pub use host::{HostPattern, normal_host};
pub use key::{KeyPart, KeySpec};
pub use limit::{Allowance, Allowances, Limit};
pub use matcher::{Hit, Matcher, Matchers, ValueTest};
pub use networks::{Networks, client_network};
pub use path::Path;
pub use pattern::PathPattern;
pub use preflight::{Origins, Preflights};
pub use request::{ApiKeyId, Caller, Request};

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
