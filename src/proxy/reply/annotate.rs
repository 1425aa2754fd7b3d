//! The headers that tell a client where it stands.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::algorithm::{Timestamp, seconds_up};
use crate::engine::Standing;
use crate::policy::Origins;

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const POLICY: HeaderName = HeaderName::from_static("x-ratelimit-policy");

const EXPOSED: HeaderValue = HeaderValue::from_static(
    "retry-after, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset, x-ratelimit-policy, \
     grpc-status, grpc-message",
);

#[derive(Debug)]
pub struct ResponseStyle {
    /// Where a refused caller can read about the limits.
    pub documentation: Option<String>,
    pub x_ratelimit: bool,
    /// The web origins that may read our answers to requests with credentials.
    pub origins: Origins,
}

impl ResponseStyle {
    pub(crate) fn annotate_admitted<B>(&self, response: &mut Response<B>, standing: &Standing<'_>) {
        // Our numbers beside the upstream's own refusal would say that there is room.
        if response.status() != StatusCode::TOO_MANY_REQUESTS {
            let headers = response.headers_mut();
            self.annotate(headers, standing);
            if headers.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN) {
                headers.append(ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED);
            }
        }
    }

    /// Lets a page on `origin` read one of our own answers.
    pub(super) fn allow_origin(&self, headers: &mut HeaderMap, origin: &HeaderValue) {
        if self.origins.contains(origin) {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        } else {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        }
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED);
        headers.insert(VARY, HeaderValue::from_static("origin"));
    }

    pub(super) fn annotate(&self, headers: &mut HeaderMap, standing: &Standing<'_>) {
        let Standing { limit, quota, outcome } = standing;
        if self.x_ratelimit {
            headers.insert(LIMIT, quota.capacity().into());
            headers.insert(REMAINING, outcome.remaining.into());
            headers.insert(RESET, seconds_up(outcome.reset.since(Timestamp::EPOCH)).into());
            if let Ok(name) = HeaderValue::from_str(limit.name()) {
                headers.insert(POLICY, name);
            }
        }
    }
}
