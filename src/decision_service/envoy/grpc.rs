//! As much of gRPC as a call with one message each way needs.

use bytes::{BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};
use prost::Message;
use tokio::time::Instant;

use crate::decision_service::Reply;
use crate::grpc::{self, Code, GrpcFlavor};

/// A byte that says whether the message is compressed, and four for its length.
const PREFIX: usize = 5;

/// Leaves a quarter of the asker's `grpc-timeout` for the way here and back.
pub fn deadline(headers: &HeaderMap) -> Option<Instant> {
    Instant::now().checked_add(grpc::timeout(headers)? / 4 * 3)
}

pub fn decode<M: Message + Default>(mut body: Bytes) -> Result<M, Box<Reply>> {
    let message = match body.split_first_chunk::<PREFIX>() {
        Some(([1, ..], _)) => {
            return Err(error(Code::Unimplemented, "Compression is not supported."));
        }
        Some((&[0, ref length @ ..], rest))
            if u32::from_be_bytes(*length) as usize == rest.len() =>
        {
            M::decode(body.split_off(PREFIX)).ok()
        }
        _ => None,
    };
    message.ok_or_else(|| error(Code::InvalidArgument, "The call needs one valid message."))
}

pub fn encode(message: &impl Message) -> Reply {
    let length = message.encoded_len();
    let mut body = Vec::with_capacity(PREFIX + length);
    body.put_u8(0);
    body.put_u32(length as u32);
    // A `Vec` grows, so this does not fail.
    let _ = message.encode(&mut body);
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, GrpcFlavor::Native.content_type());
    Reply { response, trailers: Some(Box::new(grpc::status_fields(Code::Ok, ""))) }
}

pub fn error(code: Code, message: &str) -> Box<Reply> {
    let mut response = Response::new(Bytes::new());
    grpc::fail(response.headers_mut(), GrpcFlavor::Native, code, message, None);
    Box::new(response.into())
}
