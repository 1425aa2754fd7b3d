//! One TOML file: reading it, filling in the environment, and finding places in it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IntoDeserializer};
use sha2::{Digest, Sha256};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Files;
use super::error::{Error, suggest};

/// Settings in which the instances of one fleet may well differ.
const PER_INSTANCE: [&str; 6] = ["listen", "workers", "tls", "admin", "log", "redis"];

pub struct Source<'f> {
    path: PathBuf,
    text: String,
    pub files: &'f Files,
}

impl<'f> Source<'f> {
    pub fn new(path: &Path, text: &str, files: &'f Files) -> Self {
        Self { path: path.into(), text: text.into(), files }
    }

    pub fn read(path: &Path, files: &'f Files) -> Result<Self, Error> {
        let text = files.read(path).and_then(|bytes| io::read_to_string(&bytes[..]));
        Ok(Self {
            path: path.into(),
            text: text.map_err(|error| Error::new(unreadable(path, &error)))?,
            files,
        })
    }

    /// Relative paths start at this file's folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(&self.path).join(path)
    }

    pub fn root(&self) -> Place<'_> {
        Place { source: self, below: None }
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.deserialize_where(|_| true)
    }

    pub fn deserialize_only<T: DeserializeOwned>(&self, section: &str) -> Result<T, Error> {
        self.deserialize_where(|key| key == section)
    }

    fn deserialize_where<T: DeserializeOwned>(
        &self,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<T, Error> {
        let mut table = DeTable::parse(&self.text).map_err(|error| self.explain(&error))?;
        let entries = std::mem::take(table.get_mut()).into_iter();
        *table.get_mut() = entries.filter(|(key, _)| wanted(key.get_ref())).collect();
        table.get_mut().iter_mut().try_for_each(|(_, value)| self.fill_in(value))?;
        let shared =
            table.get_ref().iter().filter(|(key, _)| !PER_INSTANCE.contains(&&**key.get_ref()));
        for (key, value) in shared {
            digest(key.get_ref(), value.get_ref(), &mut self.files.meaning.lock());
        }
        T::deserialize(table.into_deserializer()).map_err(|error| self.explain(&error))
    }

    fn fill_in(&self, value: &mut Spanned<DeValue<'_>>) -> Result<(), Error> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) if text.contains("${") => {
                let filled = substitute(text, |name| std::env::var(name).ok());
                *text = filled.map_err(|error| self.locate(error, Some(span)))?.into();
                Ok(())
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.fill_in(item)),
            DeValue::Table(table) => table.iter_mut().try_for_each(|(_, item)| self.fill_in(item)),
            _ => Ok(()),
        }
    }

    /// Rewords serde's messages, which quote values and do not suggest.
    fn explain(&self, error: &toml::de::Error) -> Error {
        let message = error.message();
        let explained = if message.starts_with("unknown field") {
            let mut names = message.split('`').skip(1).step_by(2);
            let typed = names.next().unwrap_or_default();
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
        self.locate(explained, error.span())
    }

    fn locate(&self, error: Error, span: Option<Range<usize>>) -> Error {
        match span.filter(|_| !self.text.is_empty()) {
            Some(span) => error.at(&self.path, &self.text, span),
            None => error,
        }
    }
}

/// Tables are sorted, so neither order, spacing nor comments matter.
fn digest(key: &str, value: &DeValue<'_>, hasher: &mut Sha256) {
    hasher.update(format!("{key:?}("));
    match value {
        DeValue::Table(table) => {
            table.iter().for_each(|(key, it)| digest(key.get_ref(), it.get_ref(), hasher))
        }
        DeValue::Array(items) => items.iter().for_each(|it| digest("", it.get_ref(), hasher)),
        scalar => hasher.update(format!("{scalar:?}")),
    }
    hasher.update(")");
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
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
    pub source: &'a Source<'a>,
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

    /// The content of the file that is named here.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>, Error> {
        // Were a key pasted in place of its path, the error would show it.
        if path.to_string_lossy().contains("-----BEGIN") {
            return Err(Error::new("a PEM block stands where the path of a file belongs"));
        }
        let path = self.source.resolve(path);
        self.source.files.read(&path).map_err(|error| self.error(unreadable(&path, &error)))
    }

    /// An error here, or as near as the file gets: at the table, if the field is missing.
    pub fn error(&self, message: impl Into<String>) -> Error {
        let document = DeTable::parse(&self.source.text).ok();
        let document = document.map(|table| Spanned::new(0..0, DeValue::Table(table.into_inner())));
        let span = document.as_ref().map(|document| self.find(document).span());
        self.source.locate(Error::new(message), span)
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
