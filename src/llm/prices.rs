//! What each model's tokens cost.

use std::cmp::Reverse;

use super::{Tokens, Unit};
use crate::algorithm::MAX_UNITS;

/// Each is in millionths of a dollar for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Price {
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub output: u64,
}

impl Price {
    /// In millionths of a dollar, rounded up.
    pub fn of(self, tokens: Tokens) -> u64 {
        let Tokens { input, cached_input, cache_write, output } = tokens;
        let uncached = input.saturating_sub(cached_input).saturating_sub(cache_write);
        let items = [
            (uncached, self.input),
            (cached_input, self.cached_input),
            (cache_write, self.cache_write),
            (output, self.output),
        ];
        let amounts = items.map(|(count, price)| u128::from(count) * u128::from(price));
        let total = amounts.into_iter().fold(0, u128::saturating_add);
        total.div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
    }
}

/// By patterns in lower case, in which `*` stands for any text.
#[derive(Debug, Default)]
pub struct Prices(Vec<(String, Price)>);

impl Prices {
    pub fn new(mut prices: Vec<(String, Price)>) -> Self {
        // The longest wins. A `*` adds nothing to the length, so `gpt-4o` beats `gpt-4o*`.
        prices.sort_by_key(|(pattern, _)| {
            let stars = pattern.matches('*').count();
            (Reverse(pattern.len() - stars), stars)
        });
        Self(prices)
    }

    /// `model` is in lower case, and is empty if the request names none.
    pub fn of(&self, model: &str) -> Option<Price> {
        self.0.iter().find(|(pattern, _)| matches(pattern, model)).map(|(_, price)| *price)
    }

    /// What `tokens` come to in `unit`. `None` if that takes a price, and `model` has none.
    pub fn cost(&self, unit: Unit, model: &str, tokens: Tokens) -> Option<u64> {
        let cost = match unit {
            Unit::Requests => 1,
            Unit::Tokens => tokens.input.saturating_add(tokens.output),
            Unit::InputTokens => tokens.input,
            Unit::OutputTokens => tokens.output,
            Unit::Dollars => self.of(model)?.of(tokens),
        };
        Some(cost.min(MAX_UNITS))
    }

    /// In the order in which they are tried.
    pub fn all(&self) -> &[(String, Price)] {
        &self.0
    }
}

fn matches(pattern: &str, model: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = model.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_pattern_wins_and_an_exact_name_beats_its_own_prefix() {
        let patterns = ["*", "gpt-4o*", "gpt-4o", "gpt-4o-mini*", "*-haiku-*"];
        let priced =
            |(input, pattern): (u64, &str)| (pattern.into(), Price { input, ..Price::default() });
        let prices = Prices::new((0..).zip(patterns).map(priced).collect());
        let models = ["", "gpt-4o-2024", "gpt-4o", "gpt-4o-mini", "claude-3-haiku-1", "a-haiku"];
        assert_eq!(models.map(|model| prices.of(model).unwrap().input), [0, 1, 2, 3, 4, 0]);
    }

    #[test]
    fn a_request_is_rounded_up_once() {
        let price = Price { input: 150_000, cached_input: 75_000, cache_write: 0, output: 600_000 };
        assert_eq!(price.of(Tokens { input: 3, cached_input: 2, cache_write: 0, output: 1 }), 1);
        assert_eq!(price.of(Tokens { input: 20, ..Tokens::default() }), 3);
        assert_eq!(price.of(Tokens { input: 21, ..Tokens::default() }), 4);
    }
}
