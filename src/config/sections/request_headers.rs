//! `request_headers`, at the top of the file and on a route.

use std::collections::BTreeMap;

use http::header::{AUTHORIZATION, CONTENT_LENGTH, EXPECT, HOST, TRAILER, VIA};
use http::{HeaderName, HeaderValue};

use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::refuse_bare_variable;
use crate::policy::cgi_equivalent;
use crate::proxy::{Piece, RequestHeaders, is_hop_by_hop};

pub type HeaderTable = BTreeMap<String, String>;

const PLACEHOLDERS: [(&str, Piece); 6] = [
    ("client_ip", Piece::ClientIp),
    ("tenant", Piece::Tenant),
    ("user", Piece::User),
    ("plan", Piece::Plan),
    ("request_id", Piece::RequestId),
    ("upstream_host", Piece::UpstreamHost),
];

/// For the `request_headers` of the table at `at`. No error quotes a value.
pub fn build(at: &KeyPath<'_>, table: &HeaderTable) -> Result<RequestHeaders, Error> {
    let (at, mut headers) = (at.key("request_headers"), RequestHeaders(Vec::new()));
    for (name, value) in table {
        let (at, value) = (at.key(name), value.trim());
        let name: HeaderName =
            name.parse().map_err(|_| at.error("this is not the name of a header"))?;
        if is_hop_by_hop(&name) || [CONTENT_LENGTH, EXPECT, TRAILER, VIA].contains(&name) {
            return Err(at.error(format!("`{name}` is Tidegate's own to set")));
        }
        if headers.replaces(&name) {
            return Err(at.error(format!("`{name}` is here twice")));
        }
        if HeaderValue::from_bytes(value.as_bytes()).is_err() || (name == HOST && value.is_empty())
        {
            return Err(at.error("this is not a valid value for the header"));
        }
        let last_word = value.rsplit(' ').next().unwrap_or_default();
        refuse_bare_variable(last_word).map_err(|why| at.error(why.replace('\n', "; ")))?;
        let pieces = pieces(value).ok_or_else(|| {
            let names = PLACEHOLDERS.map(|(name, _)| name).join("}, {");
            at.error("this has an unknown placeholder").help(format!("there are {{{names}}}"))
        })?;
        headers.0.push((name, pieces));
    }
    Ok(headers)
}

/// Braces around anything but a word, as in JSON, are text.
fn pieces(mut rest: &str) -> Option<Vec<Piece>> {
    let is_word = |word: &str| {
        !word.is_empty()
            && word.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte))
    };
    let mut pieces = Vec::new();
    while let Some((before, after)) = rest.split_once('{') {
        let Some((word, after)) = after.split_once('}').filter(|(word, _)| is_word(word)) else {
            pieces.push(Piece::Text(format!("{before}{{")));
            rest = after;
            continue;
        };
        let (_, placeholder) =
            PLACEHOLDERS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word))?;
        pieces.extend([Piece::Text(before.into()), placeholder]);
        rest = after;
    }
    pieces.push(Piece::Text(rest.into()));
    pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
    Some(pieces)
}

/// Whether they give the upstream a token or an API key, in ours or in its own header for that.
pub fn has_credential(headers: &RequestHeaders, api_key_headers: &[HeaderName]) -> bool {
    headers.0.iter().filter(|(_, pieces)| !pieces.is_empty()).any(|(name, _)| {
        let plain = name.as_str().replace(['-', '_'], "");
        name == AUTHORIZATION
            || plain.ends_with("apikey")
            || api_key_headers.iter().any(|own| cgi_equivalent(own.as_str(), name.as_str()))
    })
}
