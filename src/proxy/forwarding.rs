//! The headers in which proxies tell an upstream about the client.

use std::net::IpAddr;
use std::sync::Once;

use http::header::{Entry, HOST, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Version};
use smallvec::SmallVec;
use tracing::warn;

use super::client::{Client, Scheme};
use crate::identity::Identifier;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Besides `x-forwarded-*`, the headers from which common frameworks take the client's address.
const ADDRESS_HEADERS: [&str; 8] = [
    "forwarded",
    "x-forwarded",
    "x-real-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "client-ip",
    "true-client-ip",
    "cf-connecting-ip",
];

/// Removes everything in which an untrusted peer could claim to be someone else.
pub fn strip_claims(headers: &mut HeaderMap, peer: IpAddr, identifier: &Identifier) {
    static HINT: Once = Once::new();
    if identifier.proxies.trusted.contains(peer) {
        return;
    }

    let is_claim = |name: &&HeaderName| {
        let name = name.as_str();
        let ours = identifier.gateway.names().chain([&identifier.proxies.ip_header]);
        name.get(..12).is_some_and(|prefix| same_variable(prefix, "x-forwarded-"))
            || ours
                .map(HeaderName::as_str)
                .chain(ADDRESS_HEADERS)
                .any(|own| same_variable(name, own))
    };
    let claims: SmallVec<[HeaderName; 4]> = headers.keys().filter(is_claim).cloned().collect();
    for name in claims {
        HINT.call_once(|| {
            warn!(
                header = %name,
                "dropped a forwarding header from an untrusted peer; if a proxy stands in front \
                 of Tidegate, list it in client.trusted_proxies, or all its clients share one limit"
            );
        });
        headers.remove(name);
    }
}

/// CGI and its heirs turn `x-real-ip`, `x_real_ip` and `x.real.ip` into one variable.
fn same_variable(a: &str, b: &str) -> bool {
    let fold = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'-' };
    a.len() == b.len() && a.bytes().map(fold).eq(b.bytes().map(fold))
}

/// Adds this hop. What a trusted proxy said about the scheme and the host stands.
pub fn add_ours(head: &mut Parts, client: &Client) {
    let headers = &mut head.headers;
    let via = match head.version {
        Version::HTTP_10 => "1.0 tidegate",
        Version::HTTP_2 => "2 tidegate",
        _ => "1.1 tidegate",
    };
    let scheme = if client.scheme == Scheme::Https { "https" } else { "http" };
    extend_list(headers, VIA, &HeaderValue::from_static(via));
    extend_list(headers, X_FORWARDED_FOR, &client.ip_text);
    headers.entry(X_FORWARDED_PROTO).or_insert(HeaderValue::from_static(scheme));
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(X_FORWARDED_HOST).or_insert(host);
    }
}

/// Keeps the list on one line, because many applications read only the first.
fn extend_list(headers: &mut HeaderMap, name: HeaderName, item: &HeaderValue) {
    match headers.entry(name) {
        Entry::Vacant(entry) => drop(entry.insert(item.clone())),
        Entry::Occupied(mut entry) => {
            let items: SmallVec<[&[u8]; 2]> =
                entry.iter().chain([item]).map(HeaderValue::as_bytes).collect();
            let list = HeaderValue::try_from(items.join(&b", "[..]));
            drop(items);
            entry.insert(list.unwrap_or_else(|_| item.clone()));
        }
    }
}
