//! The headers that tell a client where it stands.

use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use super::ClientHints;
use crate::algorithm::{Algorithm, seconds_up};
use crate::clock;
use crate::limiter::RateLimitInfo;
use crate::policy::{Limit, Mode, Origins};

const LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const POLICY: HeaderName = HeaderName::from_static("x-ratelimit-policy");

const WARNING: HeaderName = HeaderName::from_static("x-ratelimit-warning");
const IETF: HeaderName = HeaderName::from_static("ratelimit");
const IETF_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

const EXPOSED: HeaderValue = HeaderValue::from_static(
    "retry-after, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset, x-ratelimit-policy, \
     x-ratelimit-warning, ratelimit, ratelimit-policy, grpc-status, grpc-message",
);

#[derive(Debug)]
pub struct ResponseStyle {
    /// Where a refused caller can read about the limits.
    pub documentation: Option<String>,
    pub x_ratelimit: bool,
    pub ietf_10: bool,
    /// Up to this much is added to a refusal's wait.
    pub retry_jitter: Duration,
    /// The web origins that may read our answers to requests with credentials.
    pub origins: Origins,
    /// Where callers can ask for their usage.
    pub usage_path: Option<String>,
}

impl ResponseStyle {
    /// `shadow_denials` are the limits that would have refused, were they enforced.
    pub fn annotate_admitted<'p, B>(
        &self,
        response: &mut Response<B>,
        info: Option<&RateLimitInfo<'_>>,
        shadow_denials: impl Iterator<Item = &'p Limit>,
    ) {
        // Our numbers beside the upstream's own refusal would say that there is room.
        let info = info.filter(|_| response.status() != StatusCode::TOO_MANY_REQUESTS);
        let headers = response.headers_mut();
        if let Some(info) = info {
            self.annotate(headers, info);
        }

        let warnings = shadow_denials.filter(|limit| limit.mode == Mode::Soft);
        let warnings: Vec<_> = warnings.map(|limit| format!("{} exceeded", limit.name())).collect();
        if !warnings.is_empty() {
            insert(headers, WARNING, warnings.join(", "));
        }
        if (info.is_some() || !warnings.is_empty())
            && headers.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN)
        {
            headers.append(ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED);
        }
    }

    /// A 200 of our own, for this caller alone.
    pub fn json_response(&self, json: String, hints: &ClientHints) -> Response<Bytes> {
        let length = json.len();
        let mut response = Response::new(if hints.head_only { Bytes::new() } else { json.into() });
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(CONTENT_LENGTH, length.into());
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        hints.origin.iter().for_each(|origin| self.allow_origin(headers, origin));
        response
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

    pub(super) fn annotate(&self, headers: &mut HeaderMap, info: &RateLimitInfo<'_>) {
        let RateLimitInfo { limit, quota, status } = info;
        if self.x_ratelimit {
            headers.insert(LIMIT, quota.burst().into());
            headers.insert(REMAINING, status.remaining.into());
            headers.insert(RESET, status.reset.unix_seconds_up().into());
            insert(headers, POLICY, limit.name());
        }
        if self.ietf_10 {
            let (name, rate, left) = (limit.name(), quota.rate(), status.remaining);
            if quota.algorithm() == Algorithm::Concurrency {
                insert(
                    headers,
                    IETF_POLICY,
                    format!("\"{name}\";q={};qu=\"concurrent-requests\"", rate.count()),
                );
                return insert(headers, IETF, format!("\"{name}\";r={left}"));
            }
            // More comes back within one unit's time for a bucket, and within a period otherwise.
            let now = clock::now();
            let window = quota.window_at(now);
            let window = window.end.since(window.start);
            let soonest = if quota.algorithm().is_bucket() { rate.time_for(1) } else { window };
            let more = seconds_up(status.wait.unwrap_or(status.reset.since(now).min(soonest)));
            // The window is in whole seconds, so the count is what the rate gives in that many.
            let seconds = seconds_up(window);
            let count = u128::from(rate.count()) * u128::from(seconds) * 1_000_000
                / window.as_micros().max(1);
            insert(headers, IETF_POLICY, format!("\"{name}\";q={count};w={seconds}"));
            insert(headers, IETF, format!("\"{name}\";r={left};t={more}"));
        }
    }
}

/// Limits have names that are safe in a header, so this does not fail.
fn insert(headers: &mut HeaderMap, name: HeaderName, value: impl TryInto<HeaderValue>) {
    if let Ok(value) = value.try_into() {
        headers.insert(name, value);
    }
}
