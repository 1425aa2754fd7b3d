//! Where in a file a value is, so that an error can point at it.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::loader::Source;
use super::{Error, WatchedFiles};

/// The way from the top of a file to one value. Its span is looked up only if there is an error.
#[derive(Clone, Copy)]
pub struct KeyPath<'a> {
    pub source: &'a Source<'a>,
    below: Option<(&'a KeyPath<'a>, Step<'a>)>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Item(usize),
}

impl Source<'_> {
    pub fn root(&self) -> KeyPath<'_> {
        KeyPath { source: self, below: None }
    }
}

impl KeyPath<'_> {
    pub fn key<'a>(&'a self, key: &'a str) -> KeyPath<'a> {
        KeyPath { source: self.source, below: Some((self, Step::Key(key))) }
    }

    pub fn item(&self, index: usize) -> KeyPath<'_> {
        KeyPath { source: self.source, below: Some((self, Step::Item(index))) }
    }

    /// The content of the file that is named here.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>, Error> {
        self.read_up_to(path, WatchedFiles::MAX_BYTES)
    }

    pub fn read_up_to(&self, path: &Path, max_bytes: u64) -> Result<Vec<u8>, Error> {
        // Were a key pasted in place of its path, the error would show it.
        let typed = path.to_string_lossy();
        if typed.contains("-----BEGIN") {
            return Err(Error::new("a PEM block stands where the path of a file belongs"));
        }
        let path = self.source.resolve(path);
        let unreadable = |error| self.error(format!("cannot read {}: {error}", path.display()));
        self.source.files.read(&path, max_bytes).map_err(unreadable)
    }

    /// An error here, or as near as the file gets: at the table, if the field is missing.
    pub fn error(&self, message: impl Into<String>) -> Error {
        let document = DeTable::parse(self.source.text()).ok();
        let document = document.map(|table| Spanned::new(0..0, DeValue::Table(table.into_inner())));
        let span = document.as_ref().map(|document| self.find(document).span());
        self.source.locate(Error::new(message), span)
    }

    fn find<'v, 'i>(&self, document: &'v Spanned<DeValue<'i>>) -> &'v Spanned<DeValue<'i>> {
        let Some((parent, step)) = self.below else { return document };
        let parent = parent.find(document);
        let child = match step {
            Step::Key(key) => parent.get_ref().get(key),
            Step::Item(index) => parent.get_ref().get(index),
        };
        child.unwrap_or(parent)
    }
}
