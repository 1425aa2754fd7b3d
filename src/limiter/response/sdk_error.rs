//! Errors in the form that the SDKs of OpenAI and Anthropic read.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::json;

use crate::algorithm::micros;
use crate::llm::ModelCall;

/// Anthropic's SDK would sleep for as long as it is told to, even for a day.
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const MAX_MODEL_SHOWN: usize = 100;

pub(super) fn no_price(call: Option<&ModelCall>) -> String {
    match call.map_or("", |call| &call.model) {
        "" => "The request names no model, so it has no price.".into(),
        model => {
            let model = &model[..model.floor_char_boundary(MAX_MODEL_SHOWN)];
            format!("The model `{}` has no price here.", model.escape_debug())
        }
    }
}

pub fn add_headers(headers: &mut HeaderMap, wait: Option<Duration>) {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Some(wait) = wait {
        headers.insert("retry-after-ms", micros(wait).div_ceil(1000).into());
        if wait > LONGEST_RETRY {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
    }
}

pub fn body(status: StatusCode, code: &str, message: &str) -> Bytes {
    let kind = match status {
        StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
        StatusCode::FORBIDDEN => "permission_error",
        StatusCode::PAYLOAD_TOO_LARGE => "request_too_large",
        status if status.is_server_error() => "api_error",
        _ => "invalid_request_error",
    };
    let error = json!({ "type": kind, "code": code, "message": message, "param": null });
    format!("{}\n", json!({ "type": "error", "error": error })).into()
}
