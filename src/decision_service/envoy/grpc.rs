//! As much of gRPC as a call with one message each way needs.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, Version};
use prost::Message;
use tokio::time::Instant;

use crate::decision_service::Reply;

const INVALID_ARGUMENT: u16 = 3;
pub const PERMISSION_DENIED: u16 = 7;
pub const UNIMPLEMENTED: u16 = 12;

const GRPC: &str = "application/grpc";
static STATUS: HeaderName = HeaderName::from_static("grpc-status");
/// A byte that says whether the message is compressed, and four for its length.
const PREFIX: usize = 5;

pub fn is_grpc(head: &Parts) -> bool {
    let content_type = head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    head.version == Version::HTTP_2
        && content_type.is_some_and(|own| own.starts_with(GRPC.as_bytes()))
}

/// Leaves a quarter of the asker's `grpc-timeout` for the way here and back.
pub fn deadline(headers: &HeaderMap) -> Option<Instant> {
    Instant::now().checked_add(grpc_timeout(headers)? / 4 * 3)
}

pub fn grpc_timeout(headers: &HeaderMap) -> Option<Duration> {
    let timeout = headers.get("grpc-timeout")?.to_str().ok()?;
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

pub fn decode<M: Message + Default>(mut body: Bytes) -> Result<M, Box<Reply>> {
    let message = match body.split_first_chunk::<PREFIX>() {
        Some(([1, ..], _)) => return Err(error(UNIMPLEMENTED, "Compression is not supported.")),
        Some((&[0, ref length @ ..], rest))
            if u32::from_be_bytes(*length) as usize == rest.len() =>
        {
            M::decode(body.split_off(PREFIX)).ok()
        }
        _ => None,
    };
    message.ok_or_else(|| error(INVALID_ARGUMENT, "The call needs one valid message."))
}

pub fn encode(message: &impl Message) -> Reply {
    let length = message.encoded_len();
    let mut body = Vec::with_capacity(PREFIX + length);
    body.put_u8(0);
    body.put_u32(length as u32);
    // A `Vec` grows, so this does not fail.
    let _ = message.encode(&mut body);
    let trailers = HeaderMap::from_iter([(STATUS.clone(), HeaderValue::from_static("0"))]);
    Reply { response: response(body.into()), trailers: Some(Box::new(trailers)) }
}

pub fn error(code: u16, message: &'static str) -> Box<Reply> {
    let mut response = response(Bytes::new());
    response.headers_mut().insert(&STATUS, code.into());
    response.headers_mut().insert("grpc-message", HeaderValue::from_static(message));
    Box::new(response.into())
}

fn response(body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
    response
}
