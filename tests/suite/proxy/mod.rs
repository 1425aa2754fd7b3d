//! Moving HTTP between clients and upstreams.

mod bounds;
mod cors;
mod faults;
mod forwarding;
mod framing;
mod grpc;
mod proxy_protocol;
mod routing;
mod versions;
pub mod websocket;
