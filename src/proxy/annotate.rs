//! The headers that tell a client where it stands.

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use crate::algorithm::{Timestamp, seconds_up};
use crate::engine::Standing;

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const POLICY: HeaderName = HeaderName::from_static("x-ratelimit-policy");

#[derive(Debug)]
pub struct ResponseStyle {
    /// Where a refused caller can read about the limits.
    pub documentation: Option<String>,
    pub x_ratelimit: bool,
}

impl ResponseStyle {
    pub(super) fn annotate_admitted<B>(&self, response: &mut Response<B>, standing: &Standing<'_>) {
        // Our numbers beside the upstream's own refusal would say that there is room.
        if response.status() != StatusCode::TOO_MANY_REQUESTS {
            self.annotate(response.headers_mut(), standing);
        }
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
