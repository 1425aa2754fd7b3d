//! One TOML file: reading it, filling in the environment, and deserializing it.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::env::substitute;
use super::error::{Error, nearest, suggest};
use super::redact::Masking;
use super::without_secrets::{remove_secret_files, stand_in, stand_in_url};
use super::{WatchedFiles, digest};

/// TOML takes these for fields of whichever table they are typed below.
const ABOVE_TABLES: [&str; 8] = [
    "listen",
    "upstream",
    "upstream_ca_file",
    "request_headers",
    "anonymous",
    "health_check",
    "workers",
    "state_dir",
];

pub struct Source<'f> {
    path: PathBuf,
    text: String,
    /// Above `text`, if that is only a part of its file.
    pub lines_before: usize,
    /// If not, see `without_secrets.rs`.
    pub has_secrets: bool,
    pub files: &'f WatchedFiles,
}

impl<'f> Source<'f> {
    pub fn new(path: &Path, text: &str, files: &'f WatchedFiles) -> Self {
        Self { path: path.into(), text: text.into(), lines_before: 0, has_secrets: true, files }
    }

    pub fn read(path: &Path, files: &'f WatchedFiles) -> Result<Self, Error> {
        let text = files
            .read(path, WatchedFiles::MAX_BYTES)
            .and_then(|bytes| io::read_to_string(&bytes[..]));
        let unreadable = |error| Error::new(format!("cannot read {}: {error}", path.display()));
        let text = text.map_err(unreadable)?;
        Ok(Self { path: path.into(), text, lines_before: 0, has_secrets: true, files })
    }

    /// Relative paths start at this file's folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(&self.path).join(path)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// One field of one table. Variables elsewhere in the file need not be set.
    pub fn deserialize_field<T: DeserializeOwned>(
        &self,
        table: &str,
        field: &str,
    ) -> Result<Option<T>, Error> {
        let Some(mut value) = self.field(table, field)? else { return Ok(None) };
        self.fill_in(&mut value, &mut vec![table, field])?;
        T::deserialize(value.into_deserializer()).map(Some).map_err(|error| self.explain(&error))
    }

    pub fn has_field(&self, table: &str, field: &str) -> bool {
        matches!(self.field(table, field), Ok(Some(_)))
    }

    fn field(&self, table: &str, field: &str) -> Result<Option<Spanned<DeValue<'_>>>, Error> {
        let root = DeTable::parse(&self.text).map_err(|error| self.explain_syntax(&error))?;
        Ok(root.get_ref().get(table).and_then(|table| table.get_ref().get(field)).cloned())
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.deserialize_with(|table| digest::hash_file(table, &mut self.files.meaning.lock()))
    }

    /// `look` sees the values once the environment is filled in.
    pub fn deserialize_with<T: DeserializeOwned>(
        &self,
        look: impl FnOnce(&DeTable<'_>),
    ) -> Result<T, Error> {
        let mut table = DeTable::parse(&self.text).map_err(|error| self.explain_syntax(&error))?;
        if !self.has_secrets {
            remove_secret_files(table.get_mut());
        }
        self.fill_in_table(table.get_mut(), &mut Vec::new())?;
        look(table.get_ref());
        T::deserialize(table.into_deserializer()).map_err(|error| self.explain(&error))
    }

    fn fill_in_table<'t>(
        &self,
        table: &'t mut DeTable<'_>,
        path: &mut Vec<&'t str>,
    ) -> Result<(), Error> {
        for (key, value) in table.iter_mut() {
            path.push(key.get_ref());
            self.fill_in(value, path)?;
            path.pop();
        }
        Ok(())
    }

    fn fill_in<'t>(
        &self,
        value: &'t mut Spanned<DeValue<'_>>,
        path: &mut Vec<&'t str>,
    ) -> Result<(), Error> {
        let span = value.span();
        match value.get_mut() {
            DeValue::String(text) if text.contains("${") => {
                let set = |name: &str| std::env::var(name).ok();
                let filled = match (substitute(text, set), stand_in_url(path)) {
                    (Err(_), Some(url)) if !self.has_secrets => Ok(url.into()),
                    (Err(_), None) if !self.has_secrets => {
                        substitute(text, |name| set(name).or_else(|| stand_in(path, name)))
                    }
                    (filled, _) => filled,
                };
                *text = filled.map_err(|error| self.locate(error, Some(span)))?.into();
                Ok(())
            }
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.fill_in(item, path)),
            DeValue::Table(table) => self.fill_in_table(table, path),
            _ => Ok(()),
        }
    }

    /// Text pasted from a page or a document has characters that only look like TOML's.
    fn explain_syntax(&self, error: &toml::de::Error) -> Error {
        let end = error.span().map_or(0, |span| self.text.ceil_char_boundary(span.end + 1));
        let line = self.text[..end].trim_start_matches('\u{feff}').lines().next_back();
        match line.and_then(|line| line.chars().find_map(lookalike)) {
            Some(help) => self.explain(error).help(help),
            None => self.explain(error),
        }
    }

    /// Rewords serde's messages, which quote values and do not suggest.
    fn explain(&self, error: &toml::de::Error) -> Error {
        let message = error.message();
        let explained = if message.starts_with("unknown field") {
            let mut names = message.split('`').skip(1).step_by(2);
            let typed = names.next().unwrap_or_default();
            let masking = Masking::beside_unknown_field(nearest(typed, names.clone()));
            let help = match ABOVE_TABLES.contains(&typed) {
                true => "move it to the top of the config file, above the first table".into(),
                false if names.clone().any(|name| name == "cached_input") => {
                    suggest(typed, names) + "\na model's name with a dot in it needs quotes"
                }
                false => suggest(typed, names),
            };
            let unknown = Error::new(format!("unknown field `{typed}`")).help(help);
            return self.locate_masking(unknown, error.span(), masking);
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

    pub fn locate(&self, error: Error, span: Option<Range<usize>>) -> Error {
        self.locate_masking(error, span, Masking::SecretFields)
    }

    fn locate_masking(&self, error: Error, span: Option<Range<usize>>, masking: Masking) -> Error {
        match span.filter(|_| !self.text.is_empty()) {
            Some(span) => error.at(&self.path, &self.text, span, masking).below(self.lines_before),
            None => error,
        }
    }
}

fn lookalike(found: char) -> Option<String> {
    let (what, fix) = match found {
        '‘' | '’' | '“' | '”' | '„' => ("a curly quote", "type a straight one"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
            ("an invisible character", "delete it")
        }
        _ if found.is_whitespace() && !found.is_ascii() => ("a special space", "type a plain one"),
        _ => return None,
    };
    Some(format!("this line has {what} (U+{:04X}); {fix}", u32::from(found)))
}
