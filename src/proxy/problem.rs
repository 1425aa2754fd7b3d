//! Every answer that Tidegate gives by itself, as RFC 9457 problem details.

use std::borrow::Cow;
use std::time::Duration;

use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde::Serialize;

use super::ResponseStyle;
use super::body::Content;
use super::upstream::Failure;
use crate::algorithm::seconds_up;
use crate::engine::{Denial, Standing};
use crate::policy::Limit;

const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";
const REDUCED_CAPACITY: &str =
    "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity";

pub enum Problem<'p> {
    BadRequest(&'static str),
    Unsupported(&'static str),
    Denied(Denial<'p>),
    Limited(Standing<'p>, Duration),
    /// A limit that fails closed could not be checked.
    StoreDown(&'p Limit),
    Upstream(Failure),
}

#[derive(Default, Serialize)]
struct Details<'a> {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: &'a str,
    error: &'static str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    #[serde(flatten)]
    numbers: Option<Numbers<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    documentation: Option<&'a str>,
}

#[derive(Serialize)]
struct Numbers<'a> {
    limit: u64,
    window: String,
    burst: u64,
    #[serde(rename = "violated-policies")]
    violated_policies: [&'a str; 1],
}

impl Problem<'_> {
    pub fn response(&self, style: &ResponseStyle) -> Response<Content> {
        let (status, error, detail) = self.summary();
        let details = Details {
            r#type: match (self, status) {
                (Self::Limited(..), StatusCode::SERVICE_UNAVAILABLE) => REDUCED_CAPACITY,
                (Self::Limited(..), _) => QUOTA_EXCEEDED,
                _ => "about:blank",
            },
            title: status.canonical_reason().unwrap_or("Refused"),
            status: status.as_u16(),
            detail: &detail,
            error,
            message: &detail,
            retry_after: self.retry_after(),
            numbers: self.standing().map(|Standing { limit, quota, .. }| Numbers {
                limit: quota.rate().count(),
                window: format!("{}s", quota.rate().period().as_secs_f64()),
                burst: quota.capacity(),
                violated_policies: [limit.name()],
            }),
            policy: self.limit().map(Limit::name),
            documentation: self.limit().and(style.documentation.as_deref()),
        };

        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(seconds) = details.retry_after {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        if let Some(standing) = self.standing() {
            style.annotate(&mut headers, standing);
        }
        let mut json = Vec::with_capacity(512);
        // Strings and integers always serialise.
        let _ = serde_json::to_writer(&mut json, &details);
        json.push(b'\n');

        let mut response = Response::new(Content::Whole(json.into()));
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }

    /// The status, a word for programs and a sentence for people.
    fn summary(&self) -> (StatusCode, &'static str, Cow<'static, str>) {
        use StatusCode as S;
        let (status, error, detail) = match self {
            Self::Limited(Standing { limit, .. }, _) => {
                let seconds = self.retry_after().unwrap_or(1);
                let detail = format!("Rate limit exceeded. Try again in {seconds} s.");
                return (limit.status, "rate_limit_exceeded", detail.into());
            }
            Self::BadRequest(why) => (S::BAD_REQUEST, "bad_request", *why),
            Self::Unsupported(why) => (S::NOT_IMPLEMENTED, "not_implemented", *why),
            Self::Denied(_) => (S::FORBIDDEN, "forbidden", "This request is not allowed."),
            Self::StoreDown(_) => (
                S::SERVICE_UNAVAILABLE,
                "limiter_unavailable",
                "Rate limits cannot be checked just now.",
            ),
            Self::Upstream(Failure::UploadBroken) => {
                (S::BAD_REQUEST, "bad_request", "The request body is malformed or incomplete.")
            }
            Self::Upstream(Failure::UploadStalled) => {
                (S::REQUEST_TIMEOUT, "request_timeout", "The request body stopped arriving.")
            }
            Self::Upstream(Failure::ConnectTimeout | Failure::ResponseTimeout) => {
                (S::GATEWAY_TIMEOUT, "gateway_timeout", "The upstream did not answer in time.")
            }
            Self::Upstream(Failure::Connect(_) | Failure::Exchange(_) | Failure::Coding(_)) => {
                (S::BAD_GATEWAY, "bad_gateway", "The upstream gave no valid response.")
            }
        };
        (status, error, detail.into())
    }

    fn retry_after(&self) -> Option<u64> {
        match self {
            Self::Limited(_, wait) => Some(seconds_up(*wait).max(1)),
            Self::StoreDown(_) => Some(1),
            _ => None,
        }
    }

    fn standing(&self) -> Option<&Standing<'_>> {
        match self {
            Self::Limited(standing, _) => Some(standing),
            _ => None,
        }
    }

    fn limit(&self) -> Option<&Limit> {
        match self {
            Self::Limited(Standing { limit, .. }, _)
            | Self::Denied(Denial::Limit(limit))
            | Self::StoreDown(limit) => Some(limit),
            _ => None,
        }
    }
}
