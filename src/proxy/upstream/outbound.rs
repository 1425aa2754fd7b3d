//! A request on its way to an upstream, and what may be done if it does not get there.

use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, EXPECT, TRAILER, UPGRADE};
use http::{HeaderValue, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use tokio::time::{Instant, timeout_at};

use super::connection::Protocol;
use super::origin::Scheme;
use super::pool::{MAX_IDLE, Wanted};
use super::progress::{Progress, overdue};
use super::{
    BodyKind, Connector, Origin, PooledConn, RequestParts, Tunnel, UpstreamBody, UpstreamError,
};
use crate::grpc;
use crate::proxy::{Timeouts, head};

/// gunicorn closes an idle connection after 2 s, and a request that meets that close is lost.
const MAX_IDLE_WITHOUT_RETRY: Duration = Duration::from_secs(1);

pub struct Outbound<'h> {
    message: RequestParts<'h>,
    pub(super) connector: &'h Connector,
    pub(super) timeouts: &'h Timeouts,
    /// `None` if there is no body.
    progress: Option<Arc<Progress>>,
    /// The client's end, if it asked for a WebSocket.
    websocket: Option<OnUpgrade>,
    grpc: bool,
    deadline: Option<Instant>,
}

impl<'h> Outbound<'h> {
    pub fn new(
        message: RequestParts<'h>,
        connector: &'h Connector,
        timeouts: &'h Timeouts,
        websocket: Option<OnUpgrade>,
    ) -> Self {
        if !message.upload.is_empty() {
            // We answer this ourselves, on first reading the body.
            message.head.headers.remove(EXPECT);
        }
        let progress = message.upload.progress();
        Self { message, connector, timeouts, progress, websocket, grpc: false, deadline: None }
    }

    /// `queued` is how long the call has waited here.
    pub fn treat_as_grpc(&mut self, queued: Duration) {
        let left = grpc::time_left(&mut self.message.head.headers, queued);
        (self.grpc, self.deadline) = (true, left.and_then(|left| Instant::now().checked_add(left)));
    }

    pub fn progress(&self) -> Option<Arc<Progress>> {
        self.progress.clone()
    }

    pub(super) fn wanted_of(&self, origin: &Origin) -> Wanted {
        let protocol = match origin.scheme() {
            Scheme::H2c if self.websocket.is_none() => Protocol::Http2,
            Scheme::Https if self.grpc => Protocol::Http2,
            _ => Protocol::Http1,
        };
        Wanted {
            protocol,
            max_idle: if self.can_be_repeated() { MAX_IDLE } else { MAX_IDLE_WITHOUT_RETRY },
        }
    }

    fn can_be_repeated(&self) -> bool {
        self.progress.is_none() && self.message.head.method.is_idempotent()
    }

    /// Whether it never reached the upstream, or met the close of a kept connection and is safe to
    /// repeat. Its fields are still there, because only a response takes them.
    pub(super) fn is_retryable(&self, failure: &UpstreamError, was_kept: bool) -> bool {
        match failure {
            UpstreamError::Unsent => true,
            UpstreamError::BrokeOff(_) => was_kept && self.can_be_repeated(),
            _ => false,
        }
    }

    /// With these schemes, the upstream takes every later request on the connection for this user's.
    fn logs_in_connection(&self) -> bool {
        self.message.head.headers.get_all(AUTHORIZATION).iter().any(|value| {
            let value = value.as_bytes().trim_ascii_start();
            ["ntlm", "negotiate", "nego2", "kerberos"].iter().any(|scheme| {
                value
                    .get(..scheme.len())
                    .is_some_and(|own| own.eq_ignore_ascii_case(scheme.as_bytes()))
            })
        })
    }

    /// Returns the head of the response.
    pub(super) async fn send(
        &mut self,
        pooled: &mut PooledConn,
        now: Instant,
    ) -> Result<Response<()>, UpstreamError> {
        if self.logs_in_connection() {
            pooled.forbid_reuse();
        }
        if let Some(set) = &mut self.message.set_headers {
            set.upstream_host = pooled.pool().target.origin.authority().into();
        }
        if !self.grpc {
            return self.exchange(pooled, now, self.timeouts.stall, self.timeouts).await;
        }

        // Either side of a gRPC stream may have nothing to say for a long time.
        let timeouts = Timeouts { response: self.timeouts.stream, ..*self.timeouts };
        let deadline = self.deadline;
        let exchange = Box::pin(self.exchange(pooled, now, timeouts.stream, &timeouts));
        match deadline {
            Some(deadline) if deadline <= now => Err(UpstreamError::DeadlinePassed),
            Some(deadline) => Box::pin(timeout_at(deadline, exchange))
                .await
                .unwrap_or(Err(UpstreamError::DeadlinePassed)),
            None => exchange.await,
        }
    }

    async fn exchange(
        &mut self,
        pooled: &mut PooledConn,
        now: Instant,
        clients_pause: Duration,
        timeouts: &Timeouts,
    ) -> Result<Response<()>, UpstreamError> {
        let (connection, timer) = pooled.parts();
        let progress = self.progress.as_deref();
        tokio::select! {
            biased;
            result = connection.send(&mut self.message) => result.map_err(|failure| {
                progress.and_then(|progress| progress.phase().failure()).unwrap_or(failure)
            }),
            failure = overdue(timer, progress, now, clients_pause, timeouts) => Err(failure),
        }
    }

    /// Joins the head of the response to what follows it on the connection.
    pub(super) fn relay(
        &mut self,
        mut response: Response<()>,
        pooled: PooledConn,
    ) -> Result<Response<BodyKind>, UpstreamError> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let agreed = head::has_token(response.headers(), &UPGRADE, "websocket");
            let client = self.websocket.take().filter(|_| agreed).ok_or(UpstreamError::Upgrade)?;
            return Ok(response.map(|()| BodyKind::Tunnel(Box::new(Tunnel { client, pooled }))));
        }
        if self.grpc
            && self.message.head.version != Version::HTTP_2
            && !pooled.connection().is_end_stream()
        {
            // HTTP/1 passes on only the trailers that were announced.
            let names = "grpc-status, grpc-message, grpc-status-details-bin";
            response.headers_mut().append(TRAILER, HeaderValue::from_static(names));
        }
        let mut upstream_body = UpstreamBody::new(pooled, self.progress.take(), self.timeouts);
        upstream_body.ends_with_grpc_status = self.grpc
            && self.message.head.version == Version::HTTP_2
            && grpc::is_native(response.headers());
        Ok(response.map(|()| BodyKind::Relayed(upstream_body)))
    }
}
