//! URL-encoded forms, and queries.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::{BodyError, Fields};

pub(super) const MAX_FIELDS: usize = 10_000;

/// Rack 2 and older releases of Python and Go also split at `;`, so both readings have to agree.
pub fn read(form: &[u8], is_in_body: bool, fields: &mut Fields) -> Result<(), BodyError> {
    if memchr::memchr2_iter(b'&', b';', form).nth(MAX_FIELDS).is_some() {
        return Err(BodyError::TooManyFields);
    }
    for pair in form.split(|&byte| byte == b'&') {
        add(pair, is_in_body, fields);
        if memchr::memchr(b';', pair).is_some() {
            pair.split(|&byte| byte == b';').for_each(|pair| add(pair, false, fields));
        }
    }
    Ok(())
}

fn add(pair: &[u8], is_in_body: bool, fields: &mut Fields) {
    let (name, value) = pair.split_at(memchr::memchr(b'=', pair).unwrap_or(pair.len()));
    if !name.is_empty() {
        let value = decode(value.get(1..).unwrap_or_default());
        fields.add_from_form(&String::from_utf8_lossy(&decode(name)), Some(&value), is_in_body);
    }
}

/// `form_urlencoded` would replace invalid UTF-8, and backends differ on that.
fn decode(text: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'+', text).is_none() {
        return percent_decode(text).into();
    }
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect()
}
