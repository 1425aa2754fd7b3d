//! The small values that the config is made of.

mod list;
mod scalars;

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, Visitor};

pub use self::list::{OneOrMany, listed, parsed};
pub use self::scalars::{Endpoint, Secret, refuse_bare_variable, span};
use super::error::suggest;

/// A value that is written as a string. An error may have a second line, with the fix.
pub trait Parse: Sized {
    const EXPECTED: &'static str;
    const MAY_BE_A_NUMBER: bool = false;

    fn parse(text: &str) -> Result<Self, String>;

    fn unexpected() -> String {
        format!("expected {}", Self::EXPECTED)
    }
}

/// Lets serde read a [`Parse`] value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parsed<T>(pub T);

impl<'de, T: Parse> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar<T>(PhantomData<T>);

        impl<T: Parse> Visitor<'_> for Scalar<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(T::EXPECTED)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                T::parse(text.trim()).map_err(E::custom)
            }

            // A bare number gets the parser's own advice, such as which unit to add.
            fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
                self.visit_str(&number.to_string())
            }
        }

        deserializer.deserialize_any(Scalar(PhantomData)).map(Parsed)
    }
}

/// One of a fixed set of words, in any letter case.
pub fn word<T: Clone>(text: &str, what: &str, words: &[(&str, T)]) -> Result<T, String> {
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        format!("unknown {what}\n{}", suggest(text, words.iter().map(|(word, _)| *word)))
    })
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug)]
pub struct Bounded<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> Parse for Bounded<MIN, MAX> {
    const EXPECTED: &'static str = "a whole number";

    fn parse(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
    }
}

impl<'de, const MIN: u64, const MAX: u64> Deserialize<'de> for Bounded<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Parsed::deserialize(deserializer).map(|Parsed(number)| number)
    }
}
