//! Reads lines by an nginx `log_format`.

use super::field::{Field, Fields};

/// In `02/Mar/2026:09:00:00 +0000`, the space does not end the value.
const BEFORE_ZONE: usize = 21;

pub struct Template {
    start: String,
    variables: Vec<Variable>,
    /// Each field with its variable, in order of preference.
    fields: Vec<(Field, usize)>,
}

struct Variable {
    name: String,
    /// The text up to the next variable.
    end: String,
}

impl Template {
    pub fn new(format: &str, names: &[(Field, String)]) -> Self {
        let format = format.replace("$remote_addr:$remote_port", "$remote_addr_and_port");
        let mut pieces = format.split('$');
        let (start, mut variables) = (pieces.next().unwrap_or_default().into(), Vec::new());
        for piece in pieces {
            let is_past_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
            let braced = piece.strip_prefix('{').and_then(|piece| piece.split_once('}'));
            let bare = || piece.split_at(piece.find(is_past_name).unwrap_or(piece.len()));
            let (name, end) = braced.unwrap_or_else(bare);
            match variables.last_mut() {
                // Nothing tells `$uri$is_args$args` apart, so the first has all of it.
                Some(Variable { end: before, .. }) if before.is_empty() => *before = end.into(),
                _ => variables.push(Variable { name: name.into(), end: end.into() }),
            }
        }

        let position = |name: &str| variables.iter().position(|variable| variable.name == name);
        let fields = names.iter().filter_map(|(field, name)| Some((*field, position(name)?)));
        Self { fields: fields.collect(), start, variables }
    }

    pub fn has(&self, wanted: Field) -> bool {
        self.fields.iter().any(|(field, _)| field.overlaps(wanted))
    }

    pub fn parse<'a>(&'a self, line: &'a str) -> Option<Fields<'a>> {
        let mut rest = line.strip_prefix(&self.start)?;
        let mut values = Vec::with_capacity(self.variables.len());
        for variable in &self.variables {
            let length = variable.length_in(rest)?;
            values.push(&rest[..length]);
            rest = &rest[length + variable.end.len()..];
        }

        let mut fields = Fields::default();
        for &(field, nth) in &self.fields {
            fields.offer(field, &self.variables[nth].name, values[nth]);
        }
        Some(fields)
    }
}

impl Variable {
    fn length_in(&self, text: &str) -> Option<usize> {
        let Some(first) = self.end.chars().next() else { return Some(text.len()) };
        let least = if self.name == "time_local" { BEFORE_ZONE } else { 0 };
        let goes_on = |value: &str| match first {
            '"' => is_escaping(value),
            // A list of addresses goes on past its commas.
            ' ' => value.ends_with(','),
            _ => false,
        };
        let mut ends = text.match_indices(first).map(|(at, _)| at);
        ends.find(|&at| at >= least && text[at..].starts_with(&self.end) && !goes_on(&text[..at]))
    }
}

/// Whether a quote after `text` is part of it.
pub fn is_escaping(text: &str) -> bool {
    text.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}
