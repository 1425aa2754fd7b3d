//! Fields that take several values.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};

use super::Parsed;
use crate::config::Error;
use crate::config::key_path::KeyPath;

/// A list, or one value that stands for a list of one.
#[derive(Clone, Debug)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> OneOrMany<Parsed<T>> {
    pub fn one(value: T) -> Self {
        Self(vec![Parsed(value)])
    }

    pub fn values(self) -> impl Iterator<Item = T> {
        self.0.into_iter().map(|Parsed(value)| value)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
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

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(number.into_deserializer())?])
            }

            fn visit_bool<E: de::Error>(self, truth: bool) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(truth.into_deserializer())?])
            }
        }

        deserializer.deserialize_any(Items(PhantomData)).map(OneOrMany)
    }
}

/// An empty list would silently mean either everything or nothing.
pub fn listed<T>(
    at: &KeyPath<'_>,
    field: &str,
    list: Option<OneOrMany<T>>,
) -> Result<Vec<T>, Error> {
    match list {
        Some(OneOrMany(items)) if items.is_empty() => Err(at
            .key(field)
            .error(format!("`{field}` is an empty list"))
            .help("fill it, or leave it out")),
        list => Ok(list.unwrap_or_default().0),
    }
}

/// [`listed`], for values that are written as strings.
pub fn parsed<T>(
    at: &KeyPath<'_>,
    field: &str,
    list: Option<OneOrMany<Parsed<T>>>,
) -> Result<Vec<T>, Error> {
    Ok(OneOrMany(listed(at, field, list)?).values().collect())
}
