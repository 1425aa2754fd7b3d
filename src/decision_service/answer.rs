//! What the client is to be told, whatever the protocol.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response};

use crate::identity::{header_text, request_id};
use crate::limiter::{ClientHints, Decision, Limiter, Problem, RateLimitInfo};
use crate::policy::{Body, Caller, Limit};

pub struct Answer<'a> {
    /// For a pass, an empty 200 with the rate-limit headers. For a refusal, what the proxy sends.
    pub response: Response<Bytes>,
    pub(super) limit: Option<&'a Limit>,
    pub(super) info: Option<RateLimitInfo<'a>>,
    pub(super) retry_after: Option<u64>,
    pub(super) is_pass: bool,
    caller: Option<&'a Caller>,
}

impl<'a> Answer<'a> {
    /// `headers` are the client's.
    pub fn of(limiter: &Limiter, decision: &'a Decision<'a>, headers: &HeaderMap) -> Self {
        let caller = Some(&decision.identity.callers.first);
        if let Some(problem) = Problem::of_decision(decision, Body::Unknown, &limiter.style) {
            return Self { caller, ..Self::refusal(limiter, &problem, headers) };
        }
        let (mut response, info) = (Response::new(Bytes::new()), decision.verdict.info());
        *response.headers_mut() = HeaderMap::with_capacity(8);
        limiter.style.annotate_admitted(&mut response, info.as_ref(), decision.shadow_denials());
        let limit = decision.verdict.limit();
        Self { response, limit, info, retry_after: None, is_pass: true, caller }
    }

    pub fn refusal(limiter: &Limiter, problem: &Problem<'a>, headers: &HeaderMap) -> Self {
        // Whatever the method: a refusal in gRPC's form has status 200, which a gateway lets pass.
        let hints = ClientHints::of(&Method::GET, headers);
        let page = limiter.templates.render(problem, headers, || request_id(Some(headers)));
        Self {
            response: limiter.respond(problem, &hints, page, HeaderMap::new()),
            limit: problem.limit,
            info: problem.info,
            retry_after: problem.retry_after(),
            is_pass: false,
            caller: None,
        }
    }

    /// For the upstream. All three are there, empty if unknown, so that they replace a client's own.
    pub(super) fn identity_headers(&self) -> [(HeaderName, HeaderValue); 3] {
        let header = |header, name: fn(&Caller) -> &Option<Arc<str>>| {
            let name = self.caller.and_then(|caller| name(caller).as_deref());
            let value = name.and_then(|name| header_text(name).to_string().try_into().ok());
            (header, value.unwrap_or(HeaderValue::from_static("")))
        };
        [
            header(const { HeaderName::from_static("x-tidegate-tenant") }, |caller| &caller.tenant),
            header(const { HeaderName::from_static("x-tidegate-user") }, |caller| &caller.user),
            header(const { HeaderName::from_static("x-tidegate-plan") }, |caller| &caller.plan),
        ]
    }
}

/// What is sent to the asker.
pub struct Reply {
    pub response: Response<Bytes>,
    pub trailers: Option<Box<HeaderMap>>,
}

impl Reply {
    pub fn error(limiter: &Limiter, problem: &Problem<'_>) -> Self {
        Answer::refusal(limiter, problem, &HeaderMap::new()).response.into()
    }
}

impl From<Response<Bytes>> for Reply {
    fn from(response: Response<Bytes>) -> Self {
        Self { response, trailers: None }
    }
}
