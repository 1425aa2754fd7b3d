//! Our own answers as gRPC callers need them. To them, a plain 429 would mean UNAVAILABLE.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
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

    fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Native => "application/grpc",
            Self::Web => "application/grpc-web",
            Self::WebText => "application/grpc-web-text",
        })
    }
}

#[derive(Clone, Copy)]
pub enum Code {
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

/// Makes `headers` a whole "trailers-only" response, to be sent with status 200 and no body.
pub fn fail(
    headers: &mut HeaderMap,
    flavor: GrpcFlavor,
    code: Code,
    message: &str,
    wait: Option<Duration>,
) {
    headers.insert(CONTENT_TYPE, flavor.content_type());
    headers.insert(STATUS, (code as u16).into());
    if let Ok(message) = HeaderValue::from_str(message) {
        headers.insert(MESSAGE, message);
    }
    if let Some(wait) = wait {
        headers.insert(PUSHBACK, (wait.as_micros().div_ceil(1000) as u64).into());
    }
}
