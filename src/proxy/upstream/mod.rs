//! Sends a request to one of a route's upstreams, and brings back the head of its response.

mod body_kind;
mod connection;
mod error;
mod health;
mod host;
mod http1;
mod http2;
mod origin;
mod outbound;
mod pool;
mod request_body;
mod request_parts;
mod response_body;
mod tls;
mod trailers;
mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::Response;
use smallvec::SmallVec;
use tokio::time::Instant;
use tracing::warn;

pub use self::body_kind::{BodyKind, Tunnel};
pub use self::error::UpstreamError;
pub use self::host::Host;
pub use self::http1::Http1;
pub use self::origin::{Origin, Target};
pub use self::outbound::Outbound;
use self::pool::Pool;
pub use self::pool::{Connector, PooledConn};
pub use self::request_body::RequestBody;
pub use self::request_body::{Phase, Progress, kept_waiting};
pub use self::request_parts::RequestParts;
pub use self::response_body::{Truncated, UpstreamBody};
pub use self::tls::UpstreamTls;
pub use self::upload::Upload;
use super::RuntimeConfig;
use crate::clock;
use crate::telemetry::log::Throttle;

pub struct Upstream {
    hosts: Vec<Arc<Host>>,
    turn: AtomicUsize,
    warnings: Throttle,
}

impl Upstream {
    pub fn new(hosts: Vec<Arc<Host>>) -> Self {
        Self { hosts, turn: AtomicUsize::new(0), warnings: Throttle::new() }
    }

    /// `on_connected` is called when the request has a connection to go out on.
    pub async fn forward(
        &self,
        request: &mut Outbound<'_>,
        mut now: Instant,
        rules: &RuntimeConfig,
        mut on_connected: impl FnMut(),
    ) -> Result<Response<BodyKind>, UpstreamError> {
        let mut may_reuse = true;
        let (failure, pool) = loop {
            let mut pooled = match self.acquire(request, may_reuse, &mut now, rules).await {
                Ok(pooled) => pooled,
                Err(failure) => break (failure, None),
            };
            on_connected();
            match request.send(&mut pooled, now, &rules.timeouts).await {
                Ok(response) => {
                    pooled.pool().health.answered();
                    return request.relay(response, pooled, &rules.timeouts);
                }
                // The upstream closed a kept connection just as we used it.
                Err(failure) if pooled.reused && request.is_retryable(&failure) => {
                    (may_reuse, now) = (false, Instant::now());
                }
                Err(failure) => break (failure, Some(pooled.pool().clone())),
            }
        };
        if let Some(pool) = pool.as_ref().filter(|_| failure.is_upstreams()) {
            pool.health.unanswered(Instant::now());
        }
        if failure.is_upstreams() && self.warnings.allows(clock::now()) {
            let error: &dyn std::error::Error = &failure;
            let upstream = pool.as_ref().map(tracing::field::display);
            warn!(upstream, error, "a request to the upstream failed");
        }
        Err(failure)
    }

    /// A connection to the next address in turn. Those that have failed lately come last.
    /// `now` moves on by any time spent connecting.
    async fn acquire(
        &self,
        request: &Outbound<'_>,
        may_reuse: bool,
        now: &mut Instant,
        rules: &RuntimeConfig,
    ) -> Result<PooledConn, UpstreamError> {
        let (connector, mut failure) = (request.connector, UpstreamError::Unresolved);
        for pool in self.candidates(*now) {
            let protocol = request.protocol(&pool.target.origin);
            if may_reuse && let Some(pooled) = pool.take_idle(connector.worker, protocol, *now) {
                return Ok(pooled);
            }
            // Boxed, so that the rare path does not swell every request's future.
            let connected = Box::pin(pool.connect(connector, protocol, rules)).await;
            *now = Instant::now();
            match connected {
                Ok(pooled) => return Ok(pooled),
                // An address that works but is full is the better reason, and costs the caller nothing.
                Err(_) if matches!(failure, UpstreamError::Busy) => {}
                Err(latest) => failure = latest,
            }
        }
        Err(failure)
    }

    fn candidates(&self, now: Instant) -> SmallVec<[Arc<Pool>; 2]> {
        let mut pools = SmallVec::new();
        self.hosts.iter().for_each(|host| pools.extend(host.pools().iter().cloned()));
        if pools.len() > 1 {
            let healthy = |pool: &Arc<Pool>| pool.health.is_worth_trying(now);
            let (mut first, last): (SmallVec<_>, SmallVec<[_; 2]>) =
                pools.into_iter().partition(healthy);
            let turn = self.turn.fetch_add(1, Relaxed) % first.len().max(1);
            first.rotate_left(turn);
            first.extend(last);
            pools = first;
        }
        pools
    }
}
