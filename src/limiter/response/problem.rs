//! An answer that Tidegate gives by itself.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::{ClientHints, ResponseStyle, sdk_error};
use crate::algorithm::{micros, seconds_up};
use crate::body::BodyError;
use crate::grpc::{self, Code};
use crate::identity::VerificationSkipped;
use crate::limiter::{Decision, Denial, RateLimitInfo, Verdict};
use crate::policy::{Body, Limit};

#[derive(Clone)]
pub struct Problem<'p> {
    pub status: StatusCode,
    /// A word for programs.
    pub error: &'static str,
    /// A sentence for people.
    pub sentence: Cow<'static, str>,
    pub wait: Option<Duration>,
    /// The limit to name in the body.
    pub limit: Option<&'p Limit>,
    /// For the rate-limit headers.
    pub info: Option<RateLimitInfo<'p>>,
    /// The limits besides `limit` that refuse the request.
    pub also_exceeded: Vec<&'p Limit>,
}

/// A body in place of the usual one.
pub struct Page {
    pub content_type: HeaderValue,
    pub body: Bytes,
}

impl<'p> Problem<'p> {
    pub const fn new(status: StatusCode, error: &'static str, sentence: &'static str) -> Self {
        Self {
            status,
            error,
            sentence: Cow::Borrowed(sentence),
            wait: None,
            limit: None,
            info: None,
            also_exceeded: Vec::new(),
        }
    }

    pub const fn bad_request(sentence: &'static str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", sentence)
    }

    /// A 503 that says to try again in a second.
    pub const fn unavailable(error: &'static str, sentence: &'static str) -> Self {
        let mut problem = Self::new(StatusCode::SERVICE_UNAVAILABLE, error, sentence);
        problem.wait = Some(Duration::from_secs(1));
        problem
    }

    pub fn of_body(error: &BodyError) -> Self {
        let (status, word) = error.status();
        Self {
            sentence: error.to_string().into(),
            wait: status.is_server_error().then_some(Duration::from_secs(1)),
            ..Self::new(status, word, "")
        }
    }

    /// `None` if the request is admitted.
    pub fn of_decision(
        decision: &Decision<'p>,
        body: Body<'_>,
        style: &ResponseStyle,
    ) -> Option<Self> {
        let mut problem = Self::of(decision.verdict, body, style)?;
        for (limit, charge) in decision.charges().filter(|(limit, _)| limit.is_enforced()) {
            let mut named = problem.also_exceeded.iter().chain(&problem.limit);
            if charge.result.refuses() && named.all(|other| other.index != limit.index) {
                problem.also_exceeded.push(limit);
            }
        }
        Some(problem)
    }

    pub fn of(verdict: Verdict<'p>, body: Body<'_>, style: &ResponseStyle) -> Option<Self> {
        let forbidden =
            Self::new(StatusCode::FORBIDDEN, "forbidden", "This request is not allowed.");
        Some(match verdict {
            Verdict::Admit { .. } => return None,
            Verdict::Refuse(info, wait) => {
                // Jitter keeps those who were refused together from all coming back together.
                let jitter = Duration::from_micros(fastrand::u64(..=micros(style.retry_jitter)));
                Self {
                    wait: Some(wait + jitter),
                    limit: Some(info.limit),
                    info: Some(info),
                    ..Self::new(info.limit.status, "rate_limit_exceeded", "Rate limit exceeded.")
                }
            }
            Verdict::Unavailable(limit) => Self {
                limit: Some(limit),
                ..Self::unavailable("limiter_unavailable", "Limits cannot be checked.")
            },
            Verdict::Deny(Denial::Caller) => forbidden,
            Verdict::Deny(Denial::Limit(limit)) => Self { limit: Some(limit), ..forbidden },
            Verdict::Deny(Denial::Ambiguous(_)) => {
                Self::bad_request("The request has too many conflicting values.")
            }
            Verdict::Deny(Denial::CostAboveCapacity(limit)) => Self {
                limit: Some(limit),
                ..Self::new(
                    limit.status,
                    "cost_too_high",
                    "The cost is more than the limit allows.",
                )
            },
            Verdict::Deny(Denial::UnreadableBody(limit)) => {
                Self::of_body(body.error_in(&limit.body_fields).unwrap_or(&BodyError::Incomplete))
            }
            Verdict::Deny(Denial::NoPrice(limit)) => Self {
                sentence: sdk_error::no_price(body.call()).into(),
                limit: Some(limit),
                ..Self::new(StatusCode::BAD_REQUEST, "model_not_priced", "")
            },
            Verdict::Deny(Denial::Unverified(why)) => {
                let status = match why {
                    VerificationSkipped::TooManyCredentials => StatusCode::BAD_REQUEST,
                    VerificationSkipped::AddressBusy(_) => StatusCode::TOO_MANY_REQUESTS,
                    VerificationSkipped::InstanceBusy | VerificationSkipped::TooSlow => {
                        StatusCode::SERVICE_UNAVAILABLE
                    }
                };
                Self { wait: why.wait(), ..Self::new(status, why.reason(), why.sentence()) }
            }
        })
    }

    pub fn detail(&self) -> Cow<'static, str> {
        match self.retry_after() {
            Some(seconds) => {
                format!("{} Try again in {}.", self.sentence, wait_in_words(seconds)).into()
            }
            None => self.sentence.clone(),
        }
    }

    pub fn retry_after(&self) -> Option<u64> {
        self.wait.map(|wait| seconds_up(wait).max(1))
    }

    /// Set if a limit has refused the request. An admitted one has `info` too, but no wait in it.
    pub(super) fn exceeded(&self) -> Option<RateLimitInfo<'p>> {
        self.info.filter(|info| info.status.wait.is_some())
    }

    pub(in crate::limiter) fn response(
        &self,
        mut headers: HeaderMap,
        style: &ResponseStyle,
        hints: &ClientHints,
        page: Option<Page>,
        json: impl FnOnce() -> Bytes,
    ) -> Response<Bytes> {
        headers.clear();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(seconds) = self.retry_after() {
            headers.insert(RETRY_AFTER, seconds.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(info) = &self.info {
            style.annotate(&mut headers, info);
        }
        if let Some(origin) = &hints.origin {
            style.allow_origin(&mut headers, origin);
        }

        let (mut status, mut body) = (self.status, Bytes::new());
        if let Some(flavor) = hints.grpc {
            let code =
                if self.exceeded().is_some() { Code::ResourceExhausted } else { status.into() };
            grpc::fail(&mut headers, flavor, code, &self.detail(), self.wait);
            status = StatusCode::OK;
        } else {
            body = if let Some(limits) = &hints.model_api {
                headers.extend(HeaderMap::clone(limits));
                sdk_error::add_headers(&mut headers, self.wait);
                sdk_error::body(status, self.error, &self.detail())
            } else if let Some(Page { content_type, body }) = page {
                headers.insert(CONTENT_TYPE, content_type);
                body
            } else {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
                json()
            };
            if hints.head_only {
                headers.insert(CONTENT_LENGTH, std::mem::take(&mut body).len().into());
            }
        }
        let mut response = Response::new(body);
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response
    }
}

/// Rounded up, so that nobody comes back too early.
fn wait_in_words(seconds: u64) -> String {
    let units = [(86_400, "days"), (3600, "hours"), (60, "minutes")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    format!("{} {unit}", seconds.div_ceil(size))
}
