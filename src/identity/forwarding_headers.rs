//! The headers that only a trusted proxy may send.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName};
use smallvec::SmallVec;

use super::IdentityResolver;
use crate::policy::cgi_equivalent;

/// Besides `x-forwarded-*`, the headers from which common frameworks take the client's address,
/// or another path than the one that was matched.
const PROXY_HEADERS: [&str; 10] = [
    "forwarded",
    "x-forwarded",
    "x-real-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-original-url",
    "x-rewrite-url",
];

impl IdentityResolver {
    /// Removes everything in which an untrusted peer could claim to be someone else. Returns the
    /// name of the first such header.
    pub fn remove_untrusted_headers(
        &self,
        headers: &mut HeaderMap,
        peer: IpAddr,
    ) -> Option<HeaderName> {
        if self.proxies.trusted.contains(peer) {
            return None;
        }
        let names = headers.keys().filter(|name| self.is_proxy_only_header(name));
        let names: SmallVec<[HeaderName; 4]> = names.cloned().collect();
        for name in &names {
            headers.remove(name);
        }
        names.into_iter().next()
    }

    /// Whether a field says who the client is, or how it connected.
    pub fn is_proxy_only_header(&self, name: &HeaderName) -> bool {
        let name = name.as_str();
        let ours = self.gateway.names().chain([&self.proxies.ip_header]);
        let mut known = ours.map(HeaderName::as_str).chain(PROXY_HEADERS);
        name.get(..12).is_some_and(|prefix| cgi_equivalent(prefix, "x-forwarded-"))
            || known.any(|own| cgi_equivalent(name, own))
    }
}
