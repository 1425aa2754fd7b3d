//! The body of an upstream's response.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::time::Instant;
use tracing::warn;

use super::progress::{Phase, Progress, overdue};
use super::{PooledConn, UpstreamError};
use crate::grpc;
use crate::proxy::Timeouts;
use crate::telemetry::log::Throttle;

/// This names no cause on purpose. hyper would pass on an HTTP/2 upstream's reason for resetting,
/// and NO_ERROR could make half a body look whole.
#[derive(Debug, thiserror::Error)]
#[error("the upstream's response was cut short")]
pub struct Truncated;

pub struct UpstreamBody {
    /// `None` once the body has ended.
    pooled: Option<PooledConn>,
    upload: Option<Arc<Progress>>,
    flow: Flow,
    pub(super) ends_with_grpc_status: bool,
}

#[derive(PartialEq, Eq)]
enum Flow {
    Moving,
    /// The timer is running.
    Waiting,
    Broken,
}

impl UpstreamBody {
    pub(super) fn new(
        pooled: PooledConn,
        upload: Option<Arc<Progress>>,
        timeouts: &Timeouts,
    ) -> Self {
        let empty = pooled.connection().is_end_stream();
        let mut upstream_body =
            Self { pooled: Some(pooled), upload, flow: Flow::Moving, ends_with_grpc_status: false };
        if empty {
            upstream_body.finish(timeouts);
        }
        upstream_body
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        timeouts: &Timeouts,
    ) -> Poll<Option<Result<Frame<Bytes>, Truncated>>> {
        if self.flow == Flow::Broken {
            return Poll::Ready(Some(Err(Truncated)));
        }
        let Some(pooled) = &mut self.pooled else { return Poll::Ready(None) };
        let (connection, mut timer) = pooled.parts();
        let Poll::Ready(frame) = connection.poll_frame(cx) else {
            if std::mem::replace(&mut self.flow, Flow::Waiting) == Flow::Moving {
                // A body of known length is due. Any other may be a stream with nothing to say.
                let due = connection.size_hint().exact().is_some();
                let allowed_pause = if due { timeouts.stall } else { timeouts.stream };
                timer.as_mut().reset(Instant::now() + allowed_pause);
            }
            ready!(timer.poll(cx));
            return self.cut_short(cx, &UpstreamError::DownloadStalled);
        };
        self.flow = Flow::Moving;
        let ended = connection.is_end_stream();
        let frame = match frame {
            Ok(frame) => frame,
            Err(failure) => return self.cut_short(cx, &failure),
        };
        if ended || frame.as_ref().is_none_or(Frame::is_trailers) {
            self.finish(timeouts);
        }
        Poll::Ready(frame.map(Ok))
    }

    pub fn is_end_stream(&self) -> bool {
        self.pooled.is_none()
    }

    /// In HTTP/2 they can follow a body of known length too.
    pub fn may_have_trailers(&self) -> bool {
        !self.is_end_stream() && self.size_hint().exact().is_none_or(|left| left == 0)
    }

    pub fn size_hint(&self) -> SizeHint {
        self.pooled
            .as_ref()
            .map_or(SizeHint::with_exact(0), |pooled| pooled.connection().size_hint())
    }

    fn finish(&mut self, timeouts: &Timeouts) {
        let Some(mut pooled) = self.pooled.take() else { return };
        let unfinished = |upload: &Arc<Progress>| {
            upload.phase() != Phase::Done || pooled.connection().is_uploading()
        };
        let Some(upload) = self.upload.take().filter(unfinished) else {
            return pooled.release();
        };
        // The upstream has answered in full, and may yet want the rest of the request.
        let timeouts = *timeouts;
        tokio::spawn(async move {
            let (connection, timer) = pooled.parts();
            let sent = tokio::select! {
                () = connection.uploaded() => true,
                _ = overdue(timer, Some(&upload), Instant::now(), timeouts.stall, &timeouts) => false,
            };
            if sent {
                pooled.release();
            }
        });
    }

    /// Fails on the next poll, so that hyper first sends the client what did arrive.
    fn cut_short(
        &mut self,
        cx: &mut Context<'_>,
        failure: &UpstreamError,
    ) -> Poll<Option<Result<Frame<Bytes>, Truncated>>> {
        static WARNINGS: Throttle = Throttle::new();
        let clients_fault =
            self.upload.as_deref().is_some_and(|upload| upload.phase().failure().is_some());
        if !clients_fault && WARNINGS.allows() {
            let upstream =
                self.pooled.as_ref().map(|pooled| tracing::field::display(pooled.pool()));
            warn!(upstream, error = failure as &dyn std::error::Error, "{Truncated}");
        }
        if self.ends_with_grpc_status && matches!(failure, UpstreamError::BrokeOff(_)) {
            self.pooled = None;
            // Clients retry this status. A reset stream would mean INTERNAL to them.
            let status = grpc::status_fields(grpc::Code::Unavailable, "The upstream went away.");
            return Poll::Ready(Some(Ok(Frame::trailers(status))));
        }
        self.flow = Flow::Broken;
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
