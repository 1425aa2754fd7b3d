//! `[prices]`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{Parse, Parsed};
use crate::llm::{MICROS_PER_DOLLAR, Price, Prices, Unit};
use crate::policy::Limit;

const MAX_DOLLARS: f64 = 1e6;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as `{ input = 2.50, output = 10.00 }`")]
pub struct PriceSection {
    /// Dollars for a million input tokens.
    input: Parsed<Dollars>,
    /// For those that were read from the provider's cache. Default: `input`.
    cached_input: Option<Parsed<Dollars>>,
    /// For those that were written to it. Default: `input`.
    cache_write: Option<Parsed<Dollars>>,
    /// Dollars for a million output tokens.
    output: Parsed<Dollars>,
}

pub fn build(
    root: &KeyPath<'_>,
    sections: BTreeMap<String, PriceSection>,
    limits: &[Limit],
) -> Result<Prices, Error> {
    if let Some(limit) = limits.iter().find(|limit| limit.unit == Unit::Dollars)
        && sections.is_empty()
    {
        let help = "give dollars for a million tokens:\n\n\
                    [prices]\n\"gpt-4o*\" = { input = 2.50, output = 10.00 }";
        let limits = root.key("limits");
        return Err(limits.key(limit.name()).error("a limit on dollars needs [prices]").help(help));
    }

    let (at, mut prices) = (root.key("prices"), BTreeMap::new());
    if !sections.is_empty() && !limits.iter().any(|limit| limit.unit.is_metered()) {
        return Err(at
            .error("[prices] means nothing without a limit on dollars or tokens")
            .help("add one, as in `rate = \"$50/day\"`"));
    }
    for (pattern, PriceSection { input, cached_input, cache_write, output }) in sections {
        let [input, cached_input, cache_write, output] =
            [input, cached_input.unwrap_or(input), cache_write.unwrap_or(input), output]
                .map(|Parsed(Dollars(micros))| micros);
        let price = Price { input, cached_input, cache_write, output };
        if prices.insert(pattern.trim().to_lowercase(), price).is_some() {
            let error = at.key(&pattern).error("this model has two prices");
            return Err(error.help("names are compared without letter case"));
        }
    }
    Ok(Prices::new(prices.into_iter().collect()))
}

/// In millionths.
#[derive(Clone, Copy)]
struct Dollars(u64);

impl Parse for Dollars {
    const EXPECTED: &'static str = "dollars for a million tokens, such as 2.50";
    const MAY_BE_A_NUMBER: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let dollars = text.trim_start_matches('$').parse::<f64>().ok();
        let dollars = dollars.filter(|dollars| (0.0..=MAX_DOLLARS).contains(dollars));
        let dollars = dollars.ok_or_else(Self::unexpected)?;
        // Many price lists are for one token, and such a price would make every call all but free.
        if dollars > 0.0 && dollars < 0.001 {
            return Err("this looks like the price of one token\nmultiply it by a million".into());
        }
        Ok(Self((dollars * MICROS_PER_DOLLAR as f64).round() as u64))
    }
}
