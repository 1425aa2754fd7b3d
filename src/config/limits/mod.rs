//! `[limits.NAME]`.

mod allowance;
mod context;
mod key;

use std::collections::BTreeMap;

use http::StatusCode;
use serde::Deserialize;

use self::allowance::{Burst, Numbers, Tier};
pub use self::context::Context;
use super::matcher::{self, MatcherSection, listed, parsed};
use super::source::Place;
use super::value::{List, Text, Within};
use super::{Error, RateSpec};
use crate::algorithm::{Counter, OnFailure};
use crate::policy::{Allowances, KeyPart, Limit, Matcher, Matchers};

const MAX_NAME: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [limits.per-ip]")]
pub struct LimitSection {
    rate: Option<Text<RateSpec>>,
    burst: Option<Burst>,
    key: Option<List<Text<KeyPart>>>,
    ipv6_prefix: Option<Within<1, 128>>,
    r#match: Option<List<MatcherSection>>,
    except: List<MatcherSection>,
    plans: BTreeMap<String, Tier>,
    tenants: BTreeMap<String, Tier>,
    status: Option<Within<400, 599>>,
    on_failure: Option<Text<OnFailure>>,
}

pub fn build(
    at: &Place<'_>,
    sections: BTreeMap<String, LimitSection>,
    context: &mut Context<'_>,
) -> Result<Vec<Limit>, Error> {
    let limits = sections.into_iter().enumerate();
    let limits =
        limits.map(|(index, (name, section))| section.build(&at.key(&name), index, &name, context));
    let limits: Vec<_> = limits.collect::<Result<_, _>>()?;
    key::require_backstop(at, &limits, context)?;
    if limits.is_empty() {
        context.warnings.push("there are no limits, so every request is forwarded".into());
    }
    Ok(limits)
}

impl LimitSection {
    pub fn per_address(rate: RateSpec, burst: Option<u64>) -> Self {
        Self { rate: Some(Text(rate)), burst: burst.map(Within), ..Self::default() }
    }

    pub fn build(
        self,
        at: &Place<'_>,
        index: usize,
        name: &str,
        context: &mut Context<'_>,
    ) -> Result<Limit, Error> {
        // The name goes into headers, metric labels and Redis keys as it is.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !(1..=MAX_NAME).contains(&name.len()) || !name.bytes().all(plain) {
            return Err(at
                .error("this cannot be a limit's name")
                .help(format!("use up to {MAX_NAME} letters, digits, `-`, `_` and `.`")));
        }

        let matches = match listed(at, "match", self.r#match)? {
            none if none.is_empty() => Matchers::everything(),
            sections => matcher::build(&at.key("match"), List(sections), context)?,
        };
        let except = matcher::build(&at.key("except"), self.except, context)?;
        if let Some(index) = except.0.iter().position(Matcher::is_unconditional) {
            return Err(at.key("except").item(index).error("this excepts every request"));
        }
        let parts = parsed(at, "key", self.key)?;
        let key = key::build(at, parts, self.ipv6_prefix, &matches, context)?;

        let own = Numbers { rate: self.rate, burst: self.burst };
        let mut allowances = Allowances {
            own: own.build(at, None)?,
            plans: BTreeMap::new(),
            tenants: BTreeMap::new(),
        };
        for (field, tiers) in [("plans", self.plans), ("tenants", self.tenants)] {
            let at = at.key(field);
            if !tiers.is_empty() && !key.parts().iter().any(KeyPart::is_verified_identity) {
                return Err(at
                    .error(format!("`{field}` needs a `key` that tells callers apart"))
                    .help("add `key = \"tenant\"`, or `user` or `api_key`"));
            }
            for (name, Tier(numbers)) in tiers {
                let at = at.key(&name);
                let allowance = numbers.build(&at, Some(&own))?;
                if field == "plans" {
                    context.check_plan(&at, &name)?;
                    allowances.plans.insert(name, allowance);
                } else {
                    context.check_tenant(&at, &name)?;
                    allowances.tenants.insert(name, allowance);
                }
            }
        }

        if self.on_failure.is_some() && context.on_failure.is_none() {
            context
                .warnings
                .push(format!("`on_failure` of limit `{name}` has no effect without [redis]"));
        }
        let status = self.status.and_then(|Within(code)| StatusCode::from_u16(code as u16).ok());
        Ok(Limit {
            index,
            counter: Counter::new(name),
            key,
            matches,
            except,
            allowances,
            status: status.unwrap_or(StatusCode::TOO_MANY_REQUESTS),
            on_failure: self
                .on_failure
                .map(|Text(mode)| mode)
                .or(context.on_failure)
                .unwrap_or_default(),
        })
    }
}
