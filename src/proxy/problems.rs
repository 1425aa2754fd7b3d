//! The answers that the proxy gives by itself, apart from the limiter's.

use http::StatusCode;

use super::upstream::UpstreamError;
use crate::limiter::Problem;

pub const NO_ROUTE: Problem<'_> =
    Problem::new(StatusCode::NOT_FOUND, "not_found", "No route has this host and path.");
pub const TOO_MANY_CONNECTIONS: Problem<'_> =
    Problem::unavailable("too_many_connections", "Too many connections are open.");

pub const NO_IDENTITY: Problem<'_> = Problem::new(
    StatusCode::UNAUTHORIZED,
    "unauthorized",
    "This request needs a valid API key or token.",
);

pub const fn unsupported(sentence: &'static str) -> Problem<'static> {
    Problem::new(StatusCode::NOT_IMPLEMENTED, "not_implemented", sentence)
}

pub fn of_upstream(error: &UpstreamError) -> Problem<'static> {
    match error {
        UpstreamError::Busy => TOO_MANY_CONNECTIONS,
        UpstreamError::BadRequest | UpstreamError::ClientLeft => {
            Problem::bad_request("The request is malformed or incomplete.")
        }
        UpstreamError::UploadStalled => Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            "request_timeout",
            "The request body stopped arriving.",
        ),
        UpstreamError::ConnectTimeout
        | UpstreamError::ResponseTimeout
        | UpstreamError::DeadlinePassed => Problem::new(
            StatusCode::GATEWAY_TIMEOUT,
            "gateway_timeout",
            "The upstream did not answer in time.",
        ),
        _ => Problem::new(
            StatusCode::BAD_GATEWAY,
            "bad_gateway",
            "The upstream gave no valid response.",
        ),
    }
}

/// A whole HTTP/1 response, for a connection that has no request to answer.
pub fn last_response(problem: &Problem<'_>) -> String {
    let json = problem.json(None);
    let retry = problem.retry_after().map(|seconds| format!("retry-after: {seconds}\r\n"));
    format!(
        "HTTP/1.1 {}\r\nconnection: close\r\n{}\
         cache-control: no-store\r\naccess-control-allow-origin: *\r\n\
         content-type: application/problem+json\r\ncontent-length: {}\r\n\r\n{}",
        problem.status,
        retry.unwrap_or_default(),
        json.len(),
        String::from_utf8_lossy(&json)
    )
}
