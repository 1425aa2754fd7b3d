//! Finds tokens and API keys in a request.

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::policy::in_any_spelling;

/// The credentials in a header: Bearer tokens in `Authorization`, or else whole values.
pub fn credentials<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> {
    let bearer = name == AUTHORIZATION;
    let credential = move |value: &'a HeaderValue| {
        let value = value.as_bytes().trim_ascii();
        if !bearer {
            return Some(value);
        }
        let (scheme, token) = value.split_at(value.iter().position(u8::is_ascii_whitespace)?);
        scheme.eq_ignore_ascii_case(b"bearer").then(|| token.trim_ascii())
    };
    in_any_spelling(headers, name).filter_map(credential).filter(|found| !found.is_empty())
}
