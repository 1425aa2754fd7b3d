//! Some servers merge a request's trailers into its head, which is all that the limits have seen.

use std::net::IpAddr;

use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
    COOKIE, HOST, MAX_FORWARDS, SET_COOKIE, TRAILER,
};
use http::{HeaderMap, HeaderName};

use crate::identity::IdentityResolver;
use crate::policy::cgi_equivalent;
use crate::proxy::{RequestHeaders, forwarded_headers, head};

/// Removes those that could change how a request is framed or routed, or who sent it.
pub fn strip(
    trailers: &mut HeaderMap,
    peer: IpAddr,
    identity: &IdentityResolver,
    set_headers: Option<&RequestHeaders>,
) {
    let is_for_heads = |name: &&HeaderName| {
        head::is_hop_by_hop(name)
            || set_headers.is_some_and(|own| own.replaces(name))
            || identity
                .api_key_headers
                .iter()
                .any(|own| cgi_equivalent(name.as_str(), own.as_str()))
            || matches!(
                **name,
                AUTHORIZATION
                    | CACHE_CONTROL
                    | CONTENT_ENCODING
                    | CONTENT_LENGTH
                    | CONTENT_RANGE
                    | CONTENT_TYPE
                    | COOKIE
                    | HOST
                    | MAX_FORWARDS
                    | SET_COOKIE
                    | TRAILER
            )
    };
    let unwanted: Vec<_> = trailers.keys().filter(is_for_heads).cloned().collect();
    for name in unwanted {
        trailers.remove(name);
    }
    forwarded_headers::strip_claims(trailers, peer, identity);
}
