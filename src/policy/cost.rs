//! What a request costs: up front, and once the upstream has answered.

use std::fmt;

use http::{HeaderMap, HeaderName, StatusCode};

use super::{Caller, MatchMode, Matchers, Request};
use crate::algorithm::MAX_UNITS;

#[derive(Debug)]
pub struct Costs {
    pub default: u64,
    /// The first that matches wins.
    pub special: Vec<(Matchers, u64)>,
    /// Where the upstream states the true cost.
    pub header: Option<HeaderName>,
    pub refunds: Refunds,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Refunds {
    Never,
    For(Vec<StatusPattern>),
    Unless(Vec<StatusPattern>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusPattern {
    Exact(u16),
    /// The first digit, as in `5xx`.
    Class(u16),
}

/// The upstream stated something that is not one whole number of units.
#[derive(Clone, Copy)]
pub struct InvalidCost;

impl Costs {
    /// If it is unclear which entry a backend would see the request as, it pays the dearest.
    pub fn of(&self, request: &Request<'_>, caller: &Caller) -> u64 {
        let mut dearest = 0;
        for (matchers, cost) in &self.special {
            if matchers.hold(request, caller, MatchMode::AnyVariant) {
                dearest = dearest.max(*cost);
                if matchers.hold(request, caller, MatchMode::AllVariants) {
                    return dearest;
                }
            }
        }
        dearest.max(self.default)
    }

    pub fn max(&self) -> u64 {
        self.special.iter().map(|(_, cost)| *cost).fold(self.default, u64::max)
    }

    /// Whether the upstream's answer can change the cost.
    pub fn depend_on_response(&self) -> bool {
        self.header.is_some() || self.refunds != Refunds::Never
    }

    pub fn is_refunded(&self, status: StatusCode) -> bool {
        let listed = |patterns: &[StatusPattern]| {
            let exact = StatusPattern::Exact(status.as_u16());
            let class = StatusPattern::Class(status.as_u16() / 100);
            patterns.contains(&exact) || patterns.contains(&class)
        };
        match &self.refunds {
            Refunds::Never => false,
            Refunds::For(patterns) => listed(patterns),
            Refunds::Unless(patterns) => !listed(patterns),
        }
    }

    /// The cost that these headers or trailers state.
    pub fn stated(&self, fields: &HeaderMap) -> Option<Result<u64, InvalidCost>> {
        let mut values = fields.get_all(self.header.as_ref()?).into_iter();
        let cost = values.next()?.to_str().ok().and_then(|text| text.trim().parse().ok());
        Some(cost.filter(|&cost| cost <= MAX_UNITS && values.next().is_none()).ok_or(InvalidCost))
    }
}

impl fmt::Display for StatusPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(status) => status.fmt(f),
            Self::Class(digit) => write!(f, "{digit}xx"),
        }
    }
}
