//! A limit's numbers: its own, or those of a plan or a tenant.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

use super::Context;
use super::context::clash;
use super::quota::{QuotaError, QuotaSpec};
use crate::algorithm::{Algorithm, MAX_UNITS};
use crate::config::key_path::KeyPath;
use crate::config::value::{Bounded, Parse, Parsed};
use crate::config::{Error, RateSpec};
use crate::llm::Unit;
use crate::policy::{Allowance, Allowances, KeyPart, KeySpec};

pub type Units = Bounded<1, MAX_UNITS>;
pub type Queue = Bounded<0, 1_000_000>;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QuotaFields {
    /// Count per period. Default: the limit's.
    pub rate: Option<Parsed<RateSpec>>,
    /// How many pass at once. Default: what goes with this `rate`, or else the limit's.
    pub burst: Option<Units>,
    /// For a leaky bucket: how many may wait. Default: the limit's.
    pub queue: Option<Queue>,
    /// How many requests may be in flight.
    pub concurrency: Option<Units>,
}

pub fn build(
    at: &KeyPath<'_>,
    (algorithm, unit): (Algorithm, Unit),
    own: QuotaFields,
    plans: BTreeMap<String, PlanSection>,
    tenants: BTreeMap<String, PlanSection>,
    key: &KeySpec,
    context: &mut Context<'_>,
) -> Result<Allowances, Error> {
    if own.rate.is_some() && own.concurrency.is_some() {
        return Err(clash(at, "rate", "concurrency", "write two limits, one for each"));
    }
    let mut tiers = |field, tiers: BTreeMap<String, PlanSection>| {
        let at = at.key(field);
        if !tiers.is_empty() && !key.parts().iter().any(KeyPart::is_verified_identity) {
            return Err(at
                .error(format!("`{field}` needs a `key` that tells callers apart"))
                .help("add `key = \"tenant\"`, or `user` or `api_key`"));
        }
        let tier = |(name, PlanSection(numbers)): (String, PlanSection)| {
            let at = at.key(&name);
            if field == "plans" {
                context.check_plan(&at, &name)?
            } else {
                context.check_tenant(&at, &name)?
            }
            let allowance = numbers.inheriting(own).build(&at, algorithm, unit)?;
            Ok((name, allowance))
        };
        tiers.into_iter().map(tier).collect()
    };
    let own = own.build(at, algorithm, unit)?;
    Ok(Allowances { own, plans: tiers("plans", plans)?, tenants: tiers("tenants", tenants)? })
}

impl QuotaFields {
    /// A plan with a `rate` has the burst that goes with that rate, so that it is not held back by
    /// the limit's smaller one. Whatever else it leaves out is the limit's.
    fn inheriting(self, own: Self) -> Self {
        match self.rate {
            Some(Parsed(RateSpec::Limited { .. })) => {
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

    fn build(self, at: &KeyPath<'_>, algorithm: Algorithm, unit: Unit) -> Result<Allowance, Error> {
        let amounts = QuotaSpec {
            rate: self.rate.map(|Parsed(rate)| rate),
            burst: self.burst.map(|Bounded(units)| units),
            queue: self.queue.map(|Bounded(places)| places as u32),
            concurrency: self.concurrency.map(|Bounded(slots)| slots),
        };
        amounts.allowance(algorithm, unit).map_err(|QuotaError { field, message, advice }| {
            at.key(field).error(message).help(advice)
        })
    }
}

/// A table of numbers, or just what its `rate` would be.
pub struct PlanSection(pub QuotaFields);

impl<'de> Deserialize<'de> for PlanSection {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = QuotaFields;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`{ rate = \"1000/min\" }`, \"unlimited\" or \"deny\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<QuotaFields, E> {
                let rate = RateSpec::parse(text).map_err(E::custom)?;
                Ok(QuotaFields { rate: Some(Parsed(rate)), ..QuotaFields::default() })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<QuotaFields, A::Error> {
                QuotaFields::deserialize(MapAccessDeserializer::new(table))
            }
        }

        deserializer.deserialize_any(Either).map(Self)
    }
}

impl JsonSchema for PlanSection {
    fn schema_name() -> Cow<'static, str> {
        "Tier".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let rate = generator.subschema_for::<Parsed<RateSpec>>();
        let table = generator.subschema_for::<QuotaFields>();
        json_schema!({ "anyOf": [rate, table] })
    }
}
