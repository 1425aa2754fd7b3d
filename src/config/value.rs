//! The small values that the config is made of.

use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::HeaderName;
use ipnet::IpNet;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};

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
#[derive(Clone, Copy, Debug)]
pub struct Text<T>(pub T);

impl<'de, T: Parse> Deserialize<'de> for Text<T> {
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

        deserializer.deserialize_any(Scalar(PhantomData)).map(Text)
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
pub struct Within<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> Parse for Within<MIN, MAX> {
    const EXPECTED: &'static str = "a whole number";

    fn parse(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
    }
}

impl<'de, const MIN: u64, const MAX: u64> Deserialize<'de> for Within<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer).map(|Text(number)| number)
    }
}

/// A list, or one value that stands for a list of one.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> List<Text<T>> {
    pub fn values(self) -> impl Iterator<Item = T> {
        self.0.into_iter().map(|Text(value)| value)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a value or a list of values")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, table: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(table))?])
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(text.into_deserializer())?])
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(number.into_deserializer())?])
            }

            fn visit_bool<E: de::Error>(self, truth: bool) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(truth.into_deserializer())?])
            }
        }

        deserializer.deserialize_any(Items(PhantomData)).map(List)
    }
}

/// A span of time that may be zero.
pub fn span(text: &str) -> Result<Duration, String> {
    // humantime would read `5M` as months, and has no long name for milliseconds.
    let text = text.to_lowercase().replace("milliseconds", "ms").replace("millisecond", "ms");
    if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err("a duration needs a unit\nadd `ms`, `s`, `min`, `h` or `d`, in quotes".into());
    }
    match humantime::parse_duration(&text) {
        Ok(span) if span <= Duration::from_secs(366 * 86_400) => Ok(span),
        Ok(_) => Err("a duration is at most 366 days".into()),
        Err(_) => Err(Duration::unexpected()),
    }
}

impl Parse for Duration {
    const EXPECTED: &'static str = "a duration such as \"200ms\", \"5s\" or \"1h\"";

    fn parse(text: &str) -> Result<Self, String> {
        match span(text)? {
            span if span < Self::from_millis(1) => Err("a duration is at least 1 ms".into()),
            span => Ok(span),
        }
    }
}

impl Parse for SocketAddr {
    const EXPECTED: &'static str =
        "an address and port such as \"127.0.0.1:8080\" or \"[::]:8080\"";

    fn parse(text: &str) -> Result<Self, String> {
        text.to_lowercase()
            .replace("localhost:", "127.0.0.1:")
            .parse()
            .map_err(|_| Self::unexpected())
    }
}

impl Parse for IpNet {
    const EXPECTED: &'static str = "an address or a network such as \"10.0.0.0/8\"";

    fn parse(text: &str) -> Result<Self, String> {
        let network = text.parse::<Self>().or_else(|_| text.parse::<IpAddr>().map(Self::from));
        let network = network.map_err(|_| Self::unexpected())?;
        // Clients' addresses are compared in canonical form, where `::ffff:a.b.c.d` is IPv4.
        match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
            (address @ IpAddr::V4(_), Some(prefix)) => {
                Self::new(address, prefix).map_err(|_| Self::unexpected())
            }
            _ => Ok(network),
        }
    }
}

impl Parse for HeaderName {
    const EXPECTED: &'static str = "the name of a header";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| Self::unexpected())
    }
}

/// A secret that is too long to guess.
#[derive(Clone)]
pub struct Secret(pub String);

impl Parse for Secret {
    const EXPECTED: &'static str = "a secret of at least 16 characters";

    fn parse(text: &str) -> Result<Self, String> {
        let advice = || Self::unexpected() + "\nmake one with `openssl rand -hex 16`";
        (text.len() >= 16).then(|| Self(text.into())).ok_or_else(advice)
    }
}
