//! The `envoy` protocol: Envoy's authorization and rate-limit services, and gRPC health.

mod authorization;
mod grpc;
mod messages;
mod rate_limit;
mod router;

pub use self::authorization::write as write_check;
pub use self::grpc::deadline;
pub use self::rate_limit::write as write_rate_limit;
pub use self::router::read;
