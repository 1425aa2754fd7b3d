//! A request as a connection sends it.

use http::HeaderName;
use http::request::Parts;

use super::RequestBody;
use crate::proxy::downstream::Peer;
use crate::proxy::forwarded_headers;
use crate::proxy::request_headers::FilledHeaders;

pub struct RequestParts<'h> {
    pub head: &'h mut Parts,
    pub upload: RequestBody,
    pub client: &'h Peer,
    pub set_headers: Option<Box<FilledHeaders>>,
}

impl RequestParts<'_> {
    /// Gives `put` each field as the upstream is to see it, with the pieces of its value.
    pub(super) fn for_each_field(&self, mut put: impl FnMut(&HeaderName, &[&[u8]])) {
        let set = self.set_headers.as_deref();
        forwarded_headers::add_ours(self.head, self.client, |name, value| {
            if !set.is_some_and(|set| set.config.replaces(name)) {
                put(name, value);
            }
        });
        for (name, value) in set.into_iter().flat_map(FilledHeaders::fields) {
            put(name, &[value.as_bytes()]);
        }
    }
}
