//! A limit's numbers: its own, or those of a plan or a tenant.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

use crate::algorithm::{MAX_UNITS, Quota};
use crate::config::source::Place;
use crate::config::value::{Parse, Text, Within};
use crate::config::{Error, RateSpec};
use crate::policy::Allowance;

pub type Burst = Within<1, MAX_UNITS>;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Numbers {
    pub rate: Option<Text<RateSpec>>,
    pub burst: Option<Burst>,
}

impl Numbers {
    /// A tier with a `burst` alone keeps the limit's rate. One with a `rate` stands by itself, so
    /// that a higher rate is not held back by the limit's small burst.
    pub fn build(self, at: &Place<'_>, limit: Option<&Self>) -> Result<Allowance, Error> {
        let inherited = || self.burst.and(limit?.rate);
        let Some(Text(rate)) = self.rate.or_else(inherited) else {
            return Err(at.error("there is no `rate`").help("add one, as in `rate = \"100/min\"`"));
        };
        match (rate, self.burst) {
            (RateSpec::Limited { rate, whole_count }, burst) => {
                let quota = Quota::new(rate, burst.map_or(whole_count, |Within(burst)| burst));
                let out_of_range =
                    || at.key("burst").error(format!("`burst` is from 1 to {MAX_UNITS}"));
                quota.map(Allowance::Limited).ok_or_else(out_of_range)
            }
            (_, Some(_)) => Err(at
                .key("burst")
                .error("`burst` means nothing with a `rate` of \"unlimited\" or \"deny\"")
                .help("remove `burst`")),
            (RateSpec::Unlimited, None) => Ok(Allowance::Unlimited),
            (RateSpec::Deny, None) => Ok(Allowance::Deny),
        }
    }
}

/// A table of numbers, or just what its `rate` would be.
pub struct Tier(pub Numbers);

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
