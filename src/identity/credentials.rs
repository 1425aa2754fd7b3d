//! Finds tokens and API keys in a request.

use http::header::{AUTHORIZATION, InvalidHeaderValue};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::policy::in_any_spelling;

/// The credentials in a header: Bearer tokens in `Authorization`, or else whole values.
pub fn credentials<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> {
    let bearer = name == AUTHORIZATION;
    in_any_spelling(headers, name).flat_map(move |value| {
        let value = value.as_bytes().trim_ascii();
        let whole = if bearer { bearer_token(value) } else { Some(value) };
        // Many backends take the word after the scheme, and ignore the rest.
        let first = whole.filter(|_| bearer).and_then(first_word).map(|(word, _)| word);
        whole.into_iter().chain(first).filter(|found| !found.is_empty())
    })
}

/// The value of the header `name` in which [`credentials`] would find `key`.
pub fn api_key_value(name: &HeaderName, key: &[u8]) -> Result<HeaderValue, InvalidHeaderValue> {
    let scheme: &[u8] = if name == AUTHORIZATION { b"Bearer " } else { b"" };
    HeaderValue::from_bytes(&[scheme, key].concat())
}

fn bearer_token(value: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = first_word(value)?;
    // RFC 9449 sends the same tokens under this second scheme. The upstream checks the proof.
    let is_known = scheme.eq_ignore_ascii_case(b"bearer") || scheme.eq_ignore_ascii_case(b"dpop");
    is_known.then(|| token.trim_ascii())
}

/// Also gives what follows it. `None` if nothing does.
fn first_word(text: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(text.split_at(memchr::memchr2(b' ', b'\t', text)?))
}
