//! The name of a field, and the spellings that a backend may take for it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// A path such as `user.email`.
#[derive(Clone, Debug)]
pub struct FieldName(Arc<Spellings>);

#[derive(Debug)]
struct Spellings {
    written: String,
    /// Without letter case.
    folded: String,
    /// As in `user[email]`.
    bracketed: String,
    letters: String,
}

/// What a form's field has to do with a [`FieldName`].
#[derive(PartialEq, Eq)]
pub(super) enum Relation {
    Unrelated,
    /// `is_exact` says that it is spelt `user[email]`, as browsers and HTTP libraries send it.
    Same {
        is_exact: bool,
    },
    /// It makes a list or an object of the field, as `email[]` and `email[a]` do.
    Inside,
}

impl FieldName {
    /// `None` if a part between the dots is empty.
    pub fn new(text: &str) -> Option<Self> {
        let written = text.trim().replace('[', ".").replace(']', "");
        let is_valid = written.split('.').all(|segment| letters(segment).next().is_some());
        is_valid.then(|| Self::literal(&written))
    }

    /// For a name in the code.
    pub fn literal(written: &str) -> Self {
        let inner = written.split('.').skip(1).flat_map(|segment| ["[", segment, "]"]);
        Self(Arc::new(Spellings {
            folded: fold_case(written).into(),
            bracketed: written.split('.').take(1).chain(inner).collect(),
            letters: letters(written).collect(),
            written: written.into(),
        }))
    }

    /// The same for all spellings that differ only in letter case.
    pub fn folded(&self) -> &str {
        &self.0.folded
    }

    pub(super) fn written(&self) -> &str {
        &self.0.written
    }

    /// Backends disagree on the punctuation in a form's names, so only letters and digits count:
    /// PHP reads `user.email` and ` user[email` as `user_email`, and stops at a NUL.
    pub(super) fn relation_of(&self, sent: &str) -> Relation {
        let (mut wanted, mut has_more_brackets) = (self.0.letters.chars(), true);
        let mut rest = sent.split('\0').next().unwrap_or_default().chars();
        while !wanted.as_str().is_empty() {
            let Some(next) = rest.next() else { return Relation::Unrelated };
            if next.is_alphanumeric() && !fold_char(next).all(|own| wanted.next() == Some(own)) {
                return Relation::Unrelated;
            }
            // qs ignores any text between `]` and the next `[`.
            if next == ']' && has_more_brackets {
                let found = rest.as_str().split_once('[');
                has_more_brackets = found.is_some();
                rest = found.map_or(rest, |(_, after)| after.chars());
            }
        }

        // PHP and qs ignore any text after the last `]`.
        let (is_closed, rest) = (rest.as_str().starts_with(']'), rest.as_str());
        if rest.trim_start_matches(']').starts_with(['[', '.']) && rest.len() > 1 {
            Relation::Inside
        } else if !is_closed && rest.contains(char::is_alphanumeric) {
            Relation::Unrelated
        } else if sent.contains("[]") {
            Relation::Inside
        } else {
            Relation::Same { is_exact: sent == self.0.bracketed }
        }
    }
}

/// Going through upper case also folds `ſ` and the Kelvin sign, as Go's JSON decoder does.
pub(super) fn fold_case(text: &str) -> Cow<'_, str> {
    if !text.is_ascii() {
        return text.chars().flat_map(fold_char).collect();
    }
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return text.to_ascii_lowercase().into();
    }
    text.into()
}

fn fold_char(letter: char) -> impl Iterator<Item = char> {
    letter.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|letter| letter.is_alphanumeric()).flat_map(fold_char)
}

impl PartialEq for FieldName {
    fn eq(&self, other: &Self) -> bool {
        self.folded() == other.folded()
    }
}

impl Eq for FieldName {}

impl fmt::Display for FieldName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.written())
    }
}
