//! Why a body cannot be read with certainty.

use http::StatusCode;

use super::FieldName;

/// The messages go to the client. None of them quotes the body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    #[error("The body must be JSON, a URL-encoded form or a multipart form.")]
    UnsupportedType,
    #[error("The body must be sent without a Content-Encoding.")]
    UnsupportedEncoding,
    #[error("The body's charset must be UTF-8.")]
    UnsupportedCharset,
    #[error("The request needs one valid Content-Type.")]
    InvalidContentType,
    #[error("The body is not a valid JSON object: {0}.")]
    InvalidJson(String),
    #[error("The multipart form is not valid: {0}.")]
    InvalidMultipart(&'static str),
    #[error("The form has more than 10,000 fields.")]
    TooManyFields,
    #[error("The field `{0}` has conflicting values, in the body or the query.")]
    Conflict(FieldName),
    #[error("The field `{0}` must be one value, and not a list, an object or a file.")]
    NotScalar(FieldName),
    #[error("The field `{0}` is not valid UTF-8.")]
    NotText(FieldName),
    #[error("The field `{0}` is longer than 64 KiB, or 4 KiB if it is not ASCII.")]
    ValueTooLong(FieldName),
    #[error("The field `{0}` is too large for a JSON number. Send it as a string.")]
    InexactNumber(FieldName),
    #[error("The body is larger than {0} bytes.")]
    TooLarge(usize),
    #[error("Too many bodies are being read.")]
    Busy,
    #[error("The request body stopped arriving.")]
    Stalled,
    #[error("The request is malformed or incomplete.")]
    Incomplete,
}

impl BodyError {
    /// The status of the refusal, and the `error` of its body.
    pub fn status(&self) -> (StatusCode, &'static str) {
        match self {
            Self::UnsupportedType | Self::UnsupportedEncoding | Self::UnsupportedCharset => {
                (StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_body")
            }
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "body_too_large"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "too_many_bodies"),
            Self::Stalled => (StatusCode::REQUEST_TIMEOUT, "request_timeout"),
            _ => (StatusCode::BAD_REQUEST, "invalid_body"),
        }
    }
}
