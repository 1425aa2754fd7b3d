//! A limit's numbers: its own, or those of a plan or a tenant.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Context, clash};
use crate::algorithm::{Algorithm, MAX_LOG_COUNT, MAX_UNITS, Quota};
use crate::config::source::Place;
use crate::config::value::{Parse, Text, Within, word};
use crate::config::{Error, RateSpec};
use crate::policy::{Allowance, Allowances, KeyPart, KeySpec};

pub type Units = Within<1, MAX_UNITS>;
pub type Queue = Within<0, 1_000_000>;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Numbers {
    /// Count per period. Default: the limit's.
    pub rate: Option<Text<RateSpec>>,
    /// How many pass at once. Default: what goes with this `rate`, or else the limit's.
    pub burst: Option<Units>,
    /// For a leaky bucket: how many may wait. Default: the limit's.
    pub queue: Option<Queue>,
    /// How many requests may be in flight.
    pub concurrency: Option<Units>,
}

pub fn build(
    at: &Place<'_>,
    algorithm: Algorithm,
    own: Numbers,
    [plans, tenants]: [BTreeMap<String, Tier>; 2],
    key: &KeySpec,
    context: &mut Context<'_>,
) -> Result<Allowances, Error> {
    if own.rate.is_some() && own.concurrency.is_some() {
        return Err(clash(at, "rate", "concurrency", "write two limits, one for each"));
    }
    let mut tiers = |field, tiers: BTreeMap<String, Tier>| {
        let at = at.key(field);
        if !tiers.is_empty() && !key.parts().iter().any(KeyPart::is_verified_identity) {
            return Err(at
                .error(format!("`{field}` needs a `key` that tells callers apart"))
                .help("add `key = \"tenant\"`, or `user` or `api_key`"));
        }
        let tier = |(name, Tier(numbers)): (String, Tier)| {
            let at = at.key(&name);
            if field == "plans" {
                context.check_plan(&at, &name)?
            } else {
                context.check_tenant(&at, &name)?
            }
            let allowance = numbers.inheriting(own).build(&at, algorithm)?;
            Ok((name, allowance))
        };
        tiers.into_iter().map(tier).collect()
    };
    let own = own.build(at, algorithm)?;
    Ok(Allowances { own, plans: tiers("plans", plans)?, tenants: tiers("tenants", tenants)? })
}

impl Numbers {
    /// A tier with a `rate` has the burst that goes with that rate, so that it is not held back by
    /// the limit's smaller one. Whatever else it leaves out is the limit's.
    fn inheriting(self, own: Self) -> Self {
        match self.rate {
            Some(Text(RateSpec::Limited { .. })) => {
                Self { queue: self.queue.or(own.queue), ..self }
            }
            None if self.burst.is_some() || self.queue.is_some() => Self {
                rate: own.rate,
                burst: self.burst.or(own.burst),
                queue: self.queue.or(own.queue),
                ..self
            },
            _ => self,
        }
    }

    fn build(self, at: &Place<'_>, algorithm: Algorithm) -> Result<Allowance, Error> {
        let number = |given: Option<Units>| given.map(|Within(number)| number);
        let (rate, queue) =
            (self.rate.map(|Text(rate)| rate), self.queue.map(|Within(it)| it as u32));
        quota(algorithm, rate, number(self.burst), queue, number(self.concurrency)).map_err(
            |(field, message)| {
                let (message, help) = message.split_once('\n').unwrap_or((&message, ""));
                at.key(field).error(message).help(help)
            },
        )
    }
}

/// The numbers that these fields come to. The error is the field at fault, and a message with a second line of advice.
pub fn quota(
    algorithm: Algorithm,
    rate: Option<RateSpec>,
    burst: Option<u64>,
    queue: Option<u32>,
    slots: Option<u64>,
) -> Result<Allowance, (&'static str, String)> {
    let (concurrency, leaky) =
        (algorithm == Algorithm::Concurrency, algorithm == Algorithm::LeakyBucket);
    let chosen = if concurrency {
        "`concurrency`".into()
    } else {
        format!("`algorithm = \"{}\"`", algorithm.name())
    };
    let misfit =
        |field, advice| Err((field, format!("`{field}` means nothing with {chosen}\n{advice}")));
    let extra =
        [("burst", burst.is_some()), ("queue", queue.is_some()), ("concurrency", slots.is_some())];
    let quota = match (rate, extra.into_iter().find(|(_, is_set)| *is_set)) {
        (Some(RateSpec::Unlimited), None) => return Ok(Allowance::Unlimited),
        (Some(RateSpec::Deny), None) => return Ok(Allowance::Deny),
        (Some(RateSpec::Unlimited | RateSpec::Deny), Some((field, _))) => {
            let message =
                format!("`{field}` means nothing with a `rate` of \"unlimited\" or \"deny\"");
            return Err((field, format!("{message}\nremove `{field}`")));
        }
        _ if burst.is_some() && !algorithm.is_bucket() => {
            return misfit("burst", "only buckets have one");
        }
        _ if queue.is_some() && !leaky => {
            return misfit("queue", "add `algorithm = \"leaky-bucket\"`");
        }
        _ if slots.is_some() && !concurrency => {
            return misfit("concurrency", "write a limit of its own");
        }
        (Some(_), _) if concurrency => return misfit("rate", "write `{ concurrency = 10 }`"),
        (None, _) if slots.is_some() => slots.and_then(Quota::concurrency),
        (None, _) => {
            let advice = "add one, as in `rate = \"100/min\"`, or set `concurrency`";
            return Err(("rate", format!("there is no `rate`\n{advice}")));
        }
        (Some(RateSpec::Limited { rate, .. }), _)
            if rate.is_monthly() && algorithm != Algorithm::FixedWindow =>
        {
            let advice = "add `algorithm = \"fixed-window\"`, or write `/30days`";
            return Err((
                "rate",
                format!("a `rate` per month means nothing with {chosen}\n{advice}"),
            ));
        }
        (Some(RateSpec::Limited { rate, whole_count }), _) => match algorithm {
            Algorithm::TokenBucket => Quota::token_bucket(rate, burst.unwrap_or(whole_count)),
            Algorithm::LeakyBucket => {
                Quota::leaky_bucket(rate, burst.unwrap_or(1), queue.unwrap_or(0))
            }
            _ => Quota::window(algorithm, rate),
        },
    };
    quota.map(Allowance::Limited).ok_or_else(|| match algorithm {
        Algorithm::SlidingLog => (
            "rate",
            format!("a `rate` has a count of at most {MAX_LOG_COUNT} with {chosen}\nuse \"sliding-window\", whose state does not grow"),
        ),
        _ => ("burst", format!("the number is out of range\nit is from 1 to {MAX_UNITS}")),
    })
}

impl Parse for Algorithm {
    const EXPECTED: &'static str = "\"token-bucket\", \"leaky-bucket\", \"fixed-window\", \"sliding-window\" or \"sliding-log\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(text, "algorithm", &Self::RATES.map(|algorithm| (algorithm.name(), algorithm)))
    }
}

/// A table of numbers, or just what its `rate` would be.
pub struct Tier(Numbers);

impl<'de> Deserialize<'de> for Tier {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Numbers;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`{ rate = \"1000/min\" }`, \"unlimited\" or \"deny\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Numbers, E> {
                let rate = RateSpec::parse(text).map_err(E::custom)?;
                Ok(Numbers { rate: Some(Text(rate)), ..Numbers::default() })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Numbers, A::Error> {
                Numbers::deserialize(MapAccessDeserializer::new(table))
            }
        }

        deserializer.deserialize_any(Either).map(Self)
    }
}

impl JsonSchema for Tier {
    fn schema_name() -> Cow<'static, str> {
        "Tier".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Text<RateSpec>>(), generator.subschema_for::<Numbers>()] })
    }
}
