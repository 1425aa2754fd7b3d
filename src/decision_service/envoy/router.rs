//! Tells Envoy's services apart by the path of a call.

use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, Version};

use super::messages::HealthResponse;
use super::{authorization, grpc, rate_limit};
use crate::decision_service::parsed::wrong_wiring;
use crate::decision_service::{Parsed, ReplyFormat, Unreadable};
use crate::grpc::{Code, is_native};
use crate::limiter::Limiter;

const CHECK: &str = "/envoy.service.auth.v3.Authorization/Check";
const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const HEALTH: &str = "/grpc.health.v1.Health/Check";

pub fn read(
    head: &Parts,
    body: Result<Bytes, Unreadable>,
    limiter: &Limiter,
    is_draining: bool,
) -> Parsed {
    if head.version != Version::HTTP_2 || !is_native(&head.headers) {
        let fix = "The envoy protocol is gRPC: use grpc_service, and a cluster that speaks HTTP/2.";
        return Parsed::error(limiter, &wrong_wiring(fix));
    }
    let read = match (head.uri.path(), body) {
        (CHECK, Ok(body)) => grpc::decode(body).map(authorization::read),
        (SHOULD_RATE_LIMIT, Ok(body)) => {
            grpc::decode(body).map(|request| rate_limit::read(&request))
        }
        // A client's headers can make a question too large.
        (CHECK, Err(why)) => Ok(Parsed::Question(ReplyFormat::EnvoyCheck, Err(why.problem()))),
        (SHOULD_RATE_LIMIT, Err(why)) => {
            Ok(Parsed::Question(ReplyFormat::EnvoyRateLimit { descriptors: 0 }, Err(why.problem())))
        }
        (HEALTH, _) => {
            let status =
                if is_draining { HealthResponse::NOT_SERVING } else { HealthResponse::SERVING };
            Ok(Parsed::Immediate(StatusCode::OK, grpc::encode(&HealthResponse { status })))
        }
        _ => Err(grpc::error(Code::Unimplemented, "There is no such method.")),
    };
    read.unwrap_or_else(|error| Parsed::Immediate(StatusCode::BAD_REQUEST, *error))
}
