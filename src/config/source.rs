//! One TOML file: reading it, filling in the environment, and finding places in it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{Error, suggest};
use super::redact::{SECRET_FIELDS, Secrecy};

pub struct Source {
    path: PathBuf,
    text: String,
}

impl Source {
    pub fn new(path: &Path, text: &str) -> Self {
        Self { path: path.into(), text: text.into() }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        match std::fs::read_to_string(path) {
            Ok(text) => Ok(Self { path: path.into(), text }),
            Err(error) => Err(Error::new(format!("cannot read {}: {error}", path.display()))),
        }
    }

    /// Relative paths start at this file's folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(&self.path).join(path)
    }

    pub fn root(&self) -> Place<'_> {
        Place { source: self, below: None }
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let mut table = DeTable::parse(&self.text).map_err(|error| self.explain(&error))?;
        table.get_mut().iter_mut().try_for_each(|(_, value)| self.fill_in(value))?;
        T::deserialize(table.into_deserializer()).map_err(|error| self.explain(&error))
    }

    fn fill_in(&self, value: &mut Spanned<DeValue<'_>>) -> Result<(), Error> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) if text.contains("${") => {
                let filled = substitute(text, |name| std::env::var(name).ok());
                *text =
                    filled.map_err(|error| self.locate(error, Some(span), Secrecy::Known))?.into();
                Ok(())
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.fill_in(item)),
            DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| self.fill_in(item)),
            _ => Ok(()),
        }
    }

    /// Rewords serde's messages, which quote values and do not suggest.
    fn explain(&self, error: &toml::de::Error) -> Error {
        let (message, mut secrecy) = (error.message(), Secrecy::Known);
        let explained = if message.starts_with("unknown field") {
            let mut names = message.split('`').skip(1).step_by(2);
            let typed = names.next().unwrap_or_default();
            if names.clone().any(|name| SECRET_FIELDS.contains(&name)) {
                secrecy = Secrecy::Suspect;
            }
            Error::new(format!("unknown field `{typed}`")).help(suggest(typed, names))
        } else if message.starts_with("invalid type") || message.starts_with("invalid value") {
            let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
            Error::new(format!("expected {}", expected.replace("a map", "a table")))
        } else {
            match message.split_once('\n') {
                Some((message, help)) => Error::new(message).help(help),
                None => Error::new(message),
            }
        };
        self.locate(explained, error.span(), secrecy)
    }

    fn locate(&self, error: Error, span: Option<Range<usize>>, secrecy: Secrecy) -> Error {
        match span.filter(|_| !self.text.is_empty()) {
            Some(span) => error.at(&self.path, &self.text, span, secrecy),
            None => error,
        }
    }
}

/// Replaces each `${NAME}`. `$${` stands for `${`.
fn substitute(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, Error> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            filled.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err(Error::new("`${` must be followed by a variable's name and `}`")
                .help("write `$${` for a literal `${`"));
        };
        let unset = || Error::new(format!("the environment variable `{name}` is not set"));
        filled.extend([before, &variable(name).ok_or_else(unset)?]);
        rest = after;
    }
    Ok(filled + rest)
}

/// The way from the top of a file to one value. Its span is looked up only if there is an error.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub source: &'a Source,
    below: Option<(&'a Place<'a>, Step<'a>)>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Item(usize),
}

impl Place<'_> {
    pub fn key<'a>(&'a self, key: &'a str) -> Place<'a> {
        Place { source: self.source, below: Some((self, Step::Key(key))) }
    }

    pub fn item(&self, index: usize) -> Place<'_> {
        Place { source: self.source, below: Some((self, Step::Item(index))) }
    }

    /// An error here, or as near as the file gets: at the table, if the field is missing.
    pub fn error(&self, message: impl Into<String>) -> Error {
        let document = DeTable::parse(&self.source.text).ok();
        let document = document.map(|table| Spanned::new(0..0, DeValue::Table(table.into_inner())));
        let span = document.as_ref().map(|document| self.find(document).span());
        self.source.locate(Error::new(message), span, Secrecy::Known)
    }

    fn find<'v, 'i>(&self, document: &'v Spanned<DeValue<'i>>) -> &'v Spanned<DeValue<'i>> {
        let Some((parent, step)) = self.below else { return document };
        let parent = parent.find(document);
        match step {
            Step::Key(key) => parent.get_ref().get(key),
            Step::Item(index) => parent.get_ref().get(index),
        }
        .unwrap_or(parent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_in_once_and_can_be_escaped() {
        let fill = |text| substitute(text, |name| (name == "A").then(|| "${A}\"".into())).ok();
        assert_eq!(fill("x${A}y${A}").as_deref(), Some("x${A}\"y${A}\""));
        assert_eq!(fill("$${A} $A ^a$").as_deref(), Some("${A} $A ^a$"));
        assert_eq!([fill("${B}"), fill("${A"), fill("${}")], [None, None, None]);
    }
}
