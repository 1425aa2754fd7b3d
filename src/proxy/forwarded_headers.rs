//! The headers in which proxies tell an upstream about the client.

use std::net::IpAddr;
use std::sync::Once;

use http::header::{HOST, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Version};
use smallvec::SmallVec;
use tracing::warn;

use super::downstream::Peer;
use crate::identity::IdentityResolver;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Removes everything in which an untrusted peer could claim to be someone else.
pub fn strip_claims(headers: &mut HeaderMap, peer: IpAddr, identity: &IdentityResolver) {
    static HINT: Once = Once::new();
    if let Some(name) = identity.remove_untrusted_headers(headers, peer) {
        HINT.call_once(|| {
            warn!(
                header = %name,
                "dropped a forwarding header from an untrusted peer; if a proxy stands in front \
                 of Tidegate, list it in client.trusted_proxies, or all its clients share one limit"
            );
        });
    }
}

/// Gives `put` each field as the upstream is to see it, with the pieces of its value. That spares
/// building a second map, or growing the first.
pub fn add_ours(head: &Parts, client: &Peer, mut put: impl FnMut(&HeaderName, &[&[u8]])) {
    // Each list goes on one line, because many applications read only the first.
    let (mut via, mut addresses) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 4]>::new());
    let (mut host, mut host_is_said, mut scheme_is_said) = (None, false, false);
    for (name, value) in &head.headers {
        let value = value.as_bytes();
        let list = if name == VIA {
            &mut via
        } else if name == X_FORWARDED_FOR {
            &mut addresses
        } else {
            host = host.or((name == HOST).then_some(value));
            host_is_said |= name == X_FORWARDED_HOST;
            scheme_is_said |= name == X_FORWARDED_PROTO;
            put(name, &[value]);
            continue;
        };
        list.push(value);
        list.push(b", ");
    }

    via.push(match head.version {
        Version::HTTP_10 => b"1.0 tidegate",
        Version::HTTP_2 => b"2 tidegate",
        _ => b"1.1 tidegate",
    });
    put(&VIA, &via);
    addresses.push(client.ip_text.as_bytes());
    put(&X_FORWARDED_FOR, &addresses);
    // What a trusted proxy said about the scheme and the host stands.
    if !scheme_is_said {
        put(&X_FORWARDED_PROTO, &[client.scheme.name().as_bytes()]);
    }
    if let Some(host) = host.filter(|_| !host_is_said) {
        put(&X_FORWARDED_HOST, &[host]);
    }
}
