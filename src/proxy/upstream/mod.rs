//! Sends a request to one of a route's upstreams, and brings back the head of its response.

mod balancer;
mod body_kind;
mod connection;
mod error;
mod health;
mod health_check;
mod host;
mod http1;
mod http2;
mod origin;
mod outbound;
mod pool;
mod progress;
mod request_body;
mod request_parts;
mod response_body;
mod tls;
mod trailers;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use http::Response;
use tokio::time::Instant;
use tracing::warn;

use self::balancer::Balancer;
pub use self::body_kind::{BodyKind, Tunnel};
pub use self::error::UpstreamError;
pub use self::host::Host;
pub use self::http1::Http1;
pub use self::origin::{Origin, Target};
pub use self::outbound::Outbound;
pub use self::pool::{Connector, Pool, PooledConn};
pub use self::progress::{Phase, Progress, kept_waiting};
pub use self::request_body::RequestBody;
pub use self::request_parts::RequestParts;
pub use self::response_body::{Truncated, UpstreamBody};
pub use self::tls::UpstreamTls;
pub use self::upload::Upload;
use super::ConnectionLimits;
use crate::telemetry::log::Throttle;

const MAX_ATTEMPTS: u32 = 3;
/// Clients give up long before `timeouts.response`, so an address that hangs shows only by this.
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(2);

pub struct Upstream {
    balancer: Balancer,
    warnings: Throttle,
}

/// A request that is waiting for its response. Dropping it means that the caller has given up.
struct Attempt<'a> {
    balancer: &'a Balancer,
    pooled: &'a mut PooledConn,
    upload: Option<Arc<Progress>>,
    waiting_since: Option<Instant>,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.waiting_since.is_some_and(|since| since.elapsed() >= SUSPICIOUS_WAIT)
            && self.upload.as_ref().is_none_or(|upload| upload.phase() == Phase::Done)
        {
            self.balancer.failed(self.pooled.pool(), false);
        }
    }
}

impl Upstream {
    pub fn new(hosts: Vec<Arc<Host>>) -> Self {
        Self { balancer: Balancer::new(hosts), warnings: Throttle::new() }
    }

    /// `on_connected` is called when the request has a connection to go out on.
    pub async fn forward(
        &self,
        request: &mut Outbound<'_>,
        mut now: Instant,
        bounds: &ConnectionLimits,
        mut on_connected: impl FnMut(&Pool),
    ) -> Result<Response<BodyKind>, UpstreamError> {
        let (balancer, mut attempts, mut last) = (&self.balancer, 0, None);
        let failure = loop {
            let mut pooled =
                match self.acquire(request, last.take().as_ref(), &mut now, bounds).await {
                    Ok(pooled) => pooled,
                    Err(failure) => break failure,
                };
            on_connected(pooled.pool());
            pooled.pool().health.sending(now);
            let result = {
                let mut attempt = Attempt {
                    balancer,
                    pooled: &mut pooled,
                    upload: request.progress(),
                    waiting_since: Some(now),
                };
                let result = request.send(attempt.pooled, now).await;
                attempt
                    .waiting_since
                    .take_if(|_| !matches!(result, Err(UpstreamError::DeadlinePassed)));
                result
            };

            let failure = match result {
                Ok(response) => {
                    match response.status().as_u16() {
                        502..=504 => balancer.failed(pooled.pool(), false),
                        _ => balancer.succeeded(pooled.pool()),
                    }
                    return request.relay(response, pooled);
                }
                Err(failure) => failure,
            };
            (attempts, last, now) = (attempts + 1, Some(pooled.pool().clone()), Instant::now());
            if attempts < MAX_ATTEMPTS && request.is_retryable(&failure, pooled.reused) {
                continue;
            }
            if failure.is_upstream_fault() {
                pooled.forbid_reuse();
                balancer.failed(pooled.pool(), true);
            }
            break failure;
        };
        if failure.is_upstream_fault() && self.warnings.allows() {
            let error: &dyn std::error::Error = &failure;
            let upstream = last.as_ref().map(tracing::field::display);
            warn!(upstream, error, "a request to the upstream failed");
        }
        Err(failure)
    }

    /// A connection to the next address in turn. `now` moves on by any time spent connecting.
    async fn acquire(
        &self,
        request: &Outbound<'_>,
        just_failed: Option<&Arc<Pool>>,
        now: &mut Instant,
        bounds: &ConnectionLimits,
    ) -> Result<PooledConn, UpstreamError> {
        let (connector, mut failure) = (request.connector, UpstreamError::Unresolved);
        for pool in self.balancer.candidates(just_failed, *now) {
            let wanted = request.wanted_of(&pool.target.origin);
            if just_failed.is_none()
                && let Some(pooled) = pool.take_kept(connector.worker, wanted, *now)
            {
                return Ok(pooled);
            }
            // Boxed, so that the rare path does not swell every request's future.
            let connected =
                Box::pin(pool.connect(connector, wanted, bounds, *now + request.timeouts.connect))
                    .await;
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
}
