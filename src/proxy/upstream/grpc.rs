//! What a gRPC call needs of a proxy: its deadline, and a status when its upstream goes away.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::decision_service::grpc_timeout;

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

/// Takes the time that the call has spent in a queue off its `grpc-timeout`, and returns the rest.
pub fn time_left(headers: &mut HeaderMap, queued: Duration) -> Option<Duration> {
    let left = grpc_timeout(headers)?.saturating_sub(queued);
    if !queued.is_zero() {
        // A value has at most eight digits.
        let units = [(left.as_millis(), 'm'), (left.as_secs().into(), 'S')];
        let (amount, unit) = units.into_iter().find(|&(amount, _)| amount < 100_000_000)?;
        headers.insert(TIMEOUT, format!("{amount}{unit}").try_into().ok()?);
    }
    Some(left)
}

/// gRPC-Web has its status in the body.
pub fn has_status_in_trailers(headers: &HeaderMap) -> bool {
    let rest =
        headers.get(CONTENT_TYPE).and_then(|own| own.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| !rest.starts_with(b"-"))
}

/// Clients retry this status. A reset stream would mean INTERNAL to them.
pub fn unavailable() -> HeaderMap {
    let fields = [("grpc-status", "14"), ("grpc-message", "The upstream went away.")];
    fields
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
        .into_iter()
        .collect()
}
