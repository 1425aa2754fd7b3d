//! The part of the config that requests are handled by, and that a reload can change.

use std::sync::Arc;

use rustls::ServerConfig;

use super::{Certificates, Routes, Timeouts};
use crate::limiter::Limiter;

/// The most that a message's head may take up, and so the most that is buffered of a body.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;
/// The most of a body that one buffer holds on its way through.
pub const MAX_BUFFERED_BYTES: usize = 64 * 1024;

pub struct RuntimeConfig {
    pub limiter: Arc<Limiter>,
    pub routes: Routes,
    pub timeouts: Timeouts,
    pub bounds: ConnectionLimits,
    pub bodies: BodyLimits,
    pub tls: Option<Tls>,
}

#[derive(Clone)]
pub struct Tls {
    pub config: Arc<ServerConfig>,
    pub certificates: Arc<Certificates>,
}

#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    /// Connections to clients and to upstreams, together.
    pub descriptors: usize,
    pub connections: usize,
    /// From one address that is not a trusted proxy.
    pub connections_per_address: usize,
    /// To one address of one upstream.
    pub upstream_connections: usize,
    /// At once on one HTTP/2 connection.
    pub streams: u32,
}

/// In bytes, for the bodies that limits read.
#[derive(Clone, Copy, Debug)]
pub struct BodyLimits {
    pub each: usize,
    pub total: usize,
}
