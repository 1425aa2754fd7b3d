//! gRPC's content types, statuses and timeout, as they appear in HTTP headers.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrpcFlavor {
    Native,
    Web,
    WebText,
}

impl GrpcFlavor {
    pub fn of(content_type: &HeaderValue) -> Option<Self> {
        let rest = content_type.as_bytes().strip_prefix(b"application/grpc")?;
        match rest.split(|byte| b"+;".contains(byte)).next()? {
            b"" => Some(Self::Native),
            b"-web" => Some(Self::Web),
            b"-web-text" => Some(Self::WebText),
            _ => None,
        }
    }

    pub fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Native => "application/grpc",
            Self::Web => "application/grpc-web",
            Self::WebText => "application/grpc-web-text",
        })
    }
}

#[derive(Clone, Copy)]
pub enum Code {
    Ok = 0,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    Unauthenticated = 16,
}

impl From<StatusCode> for Code {
    fn from(status: StatusCode) -> Self {
        match status {
            StatusCode::UNAUTHORIZED => Self::Unauthenticated,
            StatusCode::FORBIDDEN => Self::PermissionDenied,
            StatusCode::NOT_FOUND | StatusCode::NOT_IMPLEMENTED => Self::Unimplemented,
            StatusCode::REQUEST_TIMEOUT | StatusCode::GATEWAY_TIMEOUT => Self::DeadlineExceeded,
            StatusCode::TOO_MANY_REQUESTS => Self::ResourceExhausted,
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE => Self::Unavailable,
            _ => Self::Internal,
        }
    }
}

/// Whether this is gRPC itself. gRPC-Web has its status in the body, and not in trailers.
pub fn is_native(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).and_then(GrpcFlavor::of) == Some(GrpcFlavor::Native)
}

pub fn status_fields(code: Code, message: &str) -> HeaderMap {
    let message = HeaderValue::from_str(message).ok().filter(|message| !message.is_empty());
    let status = (STATUS, (code as u16).into());
    [status].into_iter().chain(message.map(|message| (MESSAGE, message))).collect()
}

/// Makes `headers` a whole "trailers-only" response, to be sent with status 200 and no body.
pub fn fail(
    headers: &mut HeaderMap,
    flavor: GrpcFlavor,
    code: Code,
    message: &str,
    wait: Option<Duration>,
) {
    headers.insert(CONTENT_TYPE, flavor.content_type());
    headers.extend(status_fields(code, message));
    if let Some(wait) = wait {
        headers.insert(PUSHBACK, (wait.as_micros().div_ceil(1000) as u64).into());
    }
}

pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let timeout = headers.get(TIMEOUT)?.to_str().ok()?;
    let (count, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

/// Takes the time that the call has spent in a queue off its `grpc-timeout`, and returns the rest.
pub fn time_left(headers: &mut HeaderMap, queued: Duration) -> Option<Duration> {
    let left = timeout(headers)?.saturating_sub(queued);
    if !queued.is_zero() {
        // A value has at most eight digits.
        let units = [(left.as_millis(), 'm'), (left.as_secs().into(), 'S')];
        let (amount, unit) = units.into_iter().find(|&(amount, _)| amount < 100_000_000)?;
        headers.insert(TIMEOUT, format!("{amount}{unit}").try_into().ok()?);
    }
    Some(left)
}
