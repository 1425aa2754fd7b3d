//! Matchers and numbers in plain words.

use std::fmt;

use super::{Allowance, KeySpec, Matcher, Matchers, Mode, QuotaSource, ValueTest};
use crate::algorithm::Algorithm;
use crate::llm::Unit;

impl Matcher {
    /// In words, everything but the methods.
    fn conditions(&self) -> Vec<String> {
        let value = |field: String, test: &ValueTest| match test {
            ValueTest::Present(true) => Some(format!("with {field}")),
            ValueTest::Present(false) => Some(format!("without {field}")),
            // The expression may spell out a credential.
            ValueTest::AnyOf(_) => Some(format!("with a matching {field}")),
        };
        let headers = self.headers.iter().map(|(name, test)| value(format!("header {name}"), test));
        let queries = self.queries.iter().map(|(name, test)| value(format!("?{name}"), test));
        let attributes =
            self.attributes.iter().map(|(name, test)| value(format!("attribute {name}"), test));
        let body = self.body.iter().map(|(name, test)| value(format!("{name} in the body"), test));
        let from = |known| if known { "from known callers" } else { "from anonymous callers" };
        let conditions = [
            either("to ", &self.hosts),
            either("", &self.paths),
            either("", &self.path_regexes),
            (!self.ips.is_empty()).then(|| format!("from {}", self.ips)),
            self.authenticated.map(|known| from(known).into()),
            either("on plan ", &self.plans),
            either("of tenant ", &self.tenants),
        ];
        let values = headers.chain(queries).chain(attributes).chain(body);
        conditions.into_iter().chain(values).flatten().collect()
    }
}

fn either(lead: &str, list: &[impl ToString]) -> Option<String> {
    let list: Vec<_> = list.iter().map(ToString::to_string).collect();
    (!list.is_empty()).then(|| format!("{lead}{}", list.join(" or ")))
}

/// Reads as "POST requests under /login, from 10.0.0.0/8".
impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (either("", &self.methods), self.conditions().join(", ")) {
            (None, rest) if rest.is_empty() => f.write_str("all requests"),
            (None, rest) => write!(f, "requests {rest}"),
            (Some(methods), rest) => f.write_str(format!("{methods} requests {rest}").trim_end()),
        }
    }
}

impl fmt::Display for Matchers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Matcher::to_string).collect::<Vec<_>>().join("; and "))
    }
}

impl Allowance {
    pub fn in_words(self, unit: Unit) -> String {
        let quota = match self {
            Self::Limited(quota) => quota,
            Self::Unlimited => return "no limit".into(),
            Self::Deny => return "refused with 403".into(),
        };
        let (burst, period) = (unit.amount(quota.burst()), quota.rate().period_in_words());
        let rate = format!("{} per {period}", unit.amount(quota.rate().count()));
        match quota.algorithm() {
            Algorithm::TokenBucket => format!("{burst} at once, refilled at {rate}"),
            Algorithm::LeakyBucket => {
                let queue = unit.amount(quota.queue());
                format!("{burst} at once, then {rate} with up to {queue} waiting")
            }
            Algorithm::FixedWindow => {
                match (quota.calendar().zone_name(), quota.calendar().billing_day()) {
                    (zone, 1) => format!("{rate} of the clock ({zone})"),
                    (zone, day) => format!("{rate}, from day {day} ({zone})"),
                }
            }
            Algorithm::SlidingWindow => format!("about {burst} in any {period}"),
            Algorithm::SlidingLog => format!("at most {burst} in any {period}"),
            Algorithm::Concurrency => format!("{burst} in flight"),
        }
    }
}

impl QuotaSource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Override => "override",
            Self::Tenant => "tenant",
            Self::Plan => "plan",
            Self::Default => "default",
        }
    }
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Shadow => "shadow",
            Self::Soft => "soft",
        }
    }
}

impl fmt::Display for KeySpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts().iter().map(ToString::to_string).collect::<Vec<_>>().join(" and "))
    }
}
