//! Moving HTTP between clients and upstreams.

mod bounds;
mod certificates;
mod cors;
mod faults;
mod forwarding;
mod framing;
mod grpc;
mod health;
mod multiplexing;
mod proxy_protocol;
mod request_headers;
mod routing;
mod versions;
pub mod websocket;
