//! JSON, in one pass and without a tree. serde_json refuses nesting deeper than 128.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use smallvec::SmallVec;

use super::fields::Field;
use super::name::fold_case;
use super::value::MAX_EXACT;
use super::{BodyError, ContentSize, FieldName, Fields};

/// A string this long with no space in it, in one of these members, is an inline file.
const MIN_INLINE_FILE: usize = 1024;
const FILE_MEMBERS: [&str; 5] = ["url", "image_url", "data", "file_data", "images"];

pub fn read(json: &[u8], is_declared: bool, fields: &mut Fields) -> Result<(), BodyError> {
    let invalid = |why: &str| BodyError::InvalidJson(why.into());
    let json = str::from_utf8(json).map_err(|_| invalid("it is not UTF-8"))?;
    if !json.starts_with('{') {
        return Err(invalid("it does not start with `{`"));
    }

    // Rails puts a JSON body's members under the controller's name, unless that name is there. So
    // `email` stands in for a missing `user.email`.
    let asked = fields.all.len();
    let unwrapped = |(index, field): (usize, &Field)| {
        Some((index, Field::new(FieldName::new(field.name.written().split_once('.')?.1)?)))
    };
    let wrappable = fields.all.iter().enumerate().filter(|_| is_declared);
    let (stand_in_for, stand_ins): (Vec<_>, Vec<_>) = wrappable.filter_map(unwrapped).unzip();
    fields.all.extend(stand_ins);

    let names: Vec<_> = fields.all.iter().map(|field| field.name.clone()).collect();
    let paths = names.iter().enumerate().map(|(field, name)| Path {
        field,
        folded: name.folded(),
        exact: Some(name.written()).filter(|_| is_declared),
    });
    let mut found = Found { fields: &mut fields.all, content: ContentSize::default() };
    let root = Walk { found: &mut found, paths: &paths.collect::<Paths<'_>>(), may_be_file: false };
    let mut deserializer = serde_json::Deserializer::from_str(json);
    // Go's decoder stops after the first value, and so accepts anything behind it.
    let walked = root.deserialize(&mut deserializer).and_then(|()| deserializer.end());
    walked.map_err(|error| invalid(&error.to_string()))?;
    fields.content = Some(found.content);

    for (index, stand_in) in stand_in_for.into_iter().zip(fields.all.split_off(asked)) {
        fields.all[index].add_stand_in(stand_in);
    }
    Ok(())
}

/// What is left of a field's name at some place in the document. It is empty at the field itself.
#[derive(Clone, Copy)]
struct Path<'n> {
    field: usize,
    folded: &'n str,
    /// `None` once a member's name has been spelt another way.
    exact: Option<&'n str>,
}

type Paths<'n> = SmallVec<[Path<'n>; 2]>;

fn below<'n>(paths: &[Path<'n>], member: &str) -> Paths<'n> {
    fn after<'n>(path: &'n str, member: &str) -> Option<&'n str> {
        let rest = path.strip_prefix(member).filter(|_| !member.is_empty())?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
    }
    if paths.is_empty() {
        return Paths::new();
    }
    let folded = fold_case(member);
    // lodash's `get` also finds `user.email` in a member of just that name.
    let exact = |path: &Path<'n>| after(path.exact?, member).filter(|_| !member.contains('.'));
    let step = |path: &Path<'n>| {
        Some(Path { field: path.field, folded: after(path.folded, &folded)?, exact: exact(path) })
    };
    paths.iter().filter_map(step).collect()
}

struct Found<'f> {
    fields: &'f mut [Field],
    content: ContentSize,
}

/// Reads one value.
struct Walk<'w, 'f, 'n> {
    found: &'w mut Found<'f>,
    paths: &'w [Path<'n>],
    may_be_file: bool,
}

impl Walk<'_, '_, '_> {
    /// Calls `change` for each field that this value is, with whether its name was exact.
    fn for_fields(&mut self, change: impl Fn(&mut Field, bool)) {
        for path in self.paths.iter().filter(|path| path.folded.is_empty()) {
            change(&mut self.found.fields[path.field], path.exact.is_some());
        }
    }

    fn scalar<E>(mut self, value: impl fmt::Display) -> Result<(), E> {
        self.for_fields(|field, is_exact| field.add(&value.to_string(), is_exact));
        Ok(())
    }

    fn number<E>(self, value: impl fmt::Display) -> Result<(), E> {
        self.found.content.numbers += 1;
        self.scalar(value)
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.scalar("")
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.number(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.number(value)
    }

    fn visit_f64<E>(mut self, value: f64) -> Result<(), E> {
        if value.abs() >= MAX_EXACT {
            self.for_fields(|field, _| field.fail(BodyError::InexactNumber));
        }
        self.number(value)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        let may_be_file = self.may_be_file && text.len() >= MIN_INLINE_FILE;
        if may_be_file && memchr::memchr(b' ', text.as_bytes()).is_none() {
            self.found.content.inline_files += 1;
        } else {
            self.found.content.text_bytes += text.len() as u64;
        }
        self.scalar(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.for_fields(|field, _| field.fail(BodyError::NotScalar));
        let is_searched = self.paths.iter().any(|path| path.folded.starts_with(char::is_numeric));
        for index in 0u64.. {
            let paths =
                if is_searched { below(self.paths, &index.to_string()) } else { Paths::new() };
            let item = Walk { found: self.found, paths: &paths, may_be_file: self.may_be_file };
            if items.next_element_seed(item)?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        self.for_fields(|field, _| field.fail(BodyError::NotScalar));
        let mut entered = SmallVec::<[usize; 4]>::new();
        while let Some((paths, may_be_file)) = members.next_key_seed(MemberName(self.paths))? {
            // Of a repeated object, some backends keep the last and others merge them.
            for path in paths.iter().filter(|path| !path.folded.is_empty()) {
                if entered.contains(&path.field) {
                    self.found.fields[path.field].fail(BodyError::Conflict);
                } else {
                    entered.push(path.field);
                }
            }
            members.next_value_seed(Walk { found: self.found, paths: &paths, may_be_file })?;
        }
        Ok(())
    }
}

/// Gives the paths that go on below a member, and whether it may hold an inline file.
struct MemberName<'w, 'n>(&'w [Path<'n>]);

impl<'de, 'n> DeserializeSeed<'de> for MemberName<'_, 'n> {
    type Value = (Paths<'n>, bool);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'n> Visitor<'_> for MemberName<'_, 'n> {
    type Value = (Paths<'n>, bool);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a member's name")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Self::Value, E> {
        Ok((below(self.0, name), FILE_MEMBERS.contains(&name)))
    }
}
