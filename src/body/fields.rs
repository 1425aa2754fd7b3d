//! What a request has in the fields that were asked for.

use super::name::Relation;
use super::{BodyError, FieldName, Value};

/// For all of a field's values together.
const MAX_VALUE_BYTES: usize = 64 * 1024;
/// Normalising can make 18 characters of one, so text that is not ASCII counts this many times.
const NON_ASCII_WEIGHT: usize = 16;

/// A fault in one field concerns only the limits that use that field.
#[derive(Debug)]
pub struct Fields {
    pub(super) all: Vec<Field>,
    /// `None` unless the body is JSON.
    pub content: Option<ContentSize>,
}

/// How much there is in a document, for an estimate of its tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ContentSize {
    /// Of all strings, apart from inline files and the members' names.
    pub text_bytes: u64,
    pub inline_files: u64,
    /// Numbers, such as the token ids of a prompt.
    pub numbers: u64,
}

#[derive(Debug)]
pub(super) struct Field {
    pub name: FieldName,
    pub found: Result<Option<Value>, BodyError>,
    bytes_seen: usize,
}

impl Fields {
    pub fn new(names: &[FieldName]) -> Self {
        Self { all: names.iter().cloned().map(Field::new).collect(), content: None }
    }

    /// Adds a value that the request has elsewhere, such as in its path.
    pub fn add(&mut self, name: &FieldName, text: &str) {
        self.named(name).for_each(|field| field.add(text, true));
    }

    /// Forgets the field's value if its canonical form is `canonical`.
    pub fn remove_if(&mut self, name: &FieldName, canonical: &str) {
        for found in self.named(name).filter_map(|field| field.found.as_mut().ok()) {
            found.take_if(|value| value.canonical == canonical);
        }
    }

    fn named(&mut self, name: &FieldName) -> impl Iterator<Item = &mut Field> {
        self.all.iter_mut().filter(move |field| field.name == *name)
    }

    /// `None` if the field is missing, null or empty.
    pub fn get(&self, name: &FieldName) -> Result<Option<&Value>, &BodyError> {
        let Some(field) = self.all.iter().find(|field| field.name == *name) else {
            return Ok(None);
        };
        let found = field.found.as_ref()?;
        Ok(found.as_ref().filter(|value| !value.canonical.is_empty()))
    }

    /// Takes in one field of a form or a query. `value` is `None` for a file.
    pub(super) fn add_from_form(&mut self, name: &str, value: Option<&[u8]>, is_in_body: bool) {
        for field in &mut self.all {
            match (field.name.relation_of(name), value) {
                (Relation::Unrelated, _) => {}
                (Relation::Inside, _) | (_, None) => field.fail(BodyError::NotScalar),
                (Relation::Same { is_exact }, Some(value)) => match str::from_utf8(value) {
                    Ok(text) => field.add(text, is_exact && is_in_body),
                    Err(_) => field.fail(BodyError::NotText),
                },
            }
        }
    }
}

impl Field {
    pub fn new(name: FieldName) -> Self {
        Self { name, found: Ok(None), bytes_seen: 0 }
    }

    pub fn add(&mut self, text: &str, is_exact: bool) {
        self.bytes_seen += text.len() * if text.is_ascii() { 1 } else { NON_ASCII_WEIGHT };
        if self.bytes_seen > MAX_VALUE_BYTES {
            return self.fail(BodyError::ValueTooLong);
        }
        let Ok(found) = &mut self.found else { return };
        let new = Value::new(text, is_exact);
        match found {
            Some(old) if old.canonical != new.canonical => self.fail(BodyError::Conflict),
            Some(old) => old.is_exact |= is_exact,
            None => *found = Some(new),
        }
    }

    /// Takes in what was found under a name that stands in for this one, unless this is exact.
    pub fn add_stand_in(&mut self, stand_in: Self) {
        match (&self.found, stand_in.found) {
            (Ok(Some(Value { is_exact: true, .. })) | Err(_), _) | (_, Ok(None)) => {}
            (_, Ok(Some(value))) => self.add(&value.text, false),
            (_, Err(error)) => self.found = Err(error),
        }
    }

    pub fn fail(&mut self, why: fn(FieldName) -> BodyError) {
        if self.found.is_ok() {
            self.found = Err(why(self.name.clone()));
        }
    }
}
