//! The body of an upstream's response.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep, sleep};
use tracing::warn;

use super::Lease;
use super::upload::{Phase, Progress, overdue};
use crate::clock;
use crate::proxy::Timeouts;
use crate::telemetry::log::Throttle;

/// This names no cause on purpose. hyper would pass on an HTTP/2 upstream's reason for resetting,
/// and NO_ERROR could make half a body look whole.
#[derive(Debug, thiserror::Error)]
#[error("the upstream's response was cut short")]
pub struct CutShort;

pub struct Download {
    body: Incoming,
    lease: Option<Lease>,
    reusable: bool,
    upload: Option<Arc<Progress>>,
    timeouts: Timeouts,
    /// Made when first needed: most bodies arrive with their head.
    timer: Option<Pin<Box<Sleep>>>,
    waiting: bool,
}

impl Download {
    pub(super) fn new(
        body: Incoming,
        lease: Lease,
        reusable: bool,
        upload: Option<Arc<Progress>>,
        timeouts: &Timeouts,
    ) -> Self {
        let mut download = Self {
            body,
            lease: Some(lease),
            reusable,
            upload,
            timeouts: *timeouts,
            timer: None,
            waiting: false,
        };
        if download.is_end_stream() {
            download.finish();
        }
        download
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, CutShort>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            // A body of known length is due. Any other may be a stream with nothing to say.
            let due = self.body.size_hint().exact().is_some();
            let patience = if due { self.timeouts.stall } else { self.timeouts.stream };
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(patience)));
            if !std::mem::replace(&mut self.waiting, true) {
                timer.as_mut().reset(Instant::now() + patience);
            }
            ready!(timer.as_mut().poll(cx));
            return Poll::Ready(Some(Err(self.cut_short(&"it stalled"))));
        };
        self.waiting = false;
        let frame = frame.transpose().map_err(|error| self.cut_short(&error))?;
        if frame.as_ref().is_none_or(Frame::is_trailers) || self.is_end_stream() {
            self.finish();
        }
        Poll::Ready(frame.map(Ok))
    }

    pub fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    pub fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }

    fn upload_phase(&self) -> Phase {
        self.upload.as_deref().map_or(Phase::Done, Progress::phase)
    }

    fn finish(&mut self) {
        let Some(mut lease) = self.lease.take() else { return };
        let reusable = self.reusable;
        let uploading = self.upload_phase() != Phase::Done || !lease.connection().is_ready();
        let Some(upload) = self.upload.take().filter(|_| uploading) else {
            if reusable {
                lease.release();
            }
            return;
        };
        // The upstream has answered in full, and may yet want the rest of the request.
        let timeouts = self.timeouts;
        tokio::spawn(async move {
            let sent = async {
                upload.over().await;
                lease.connection().ready().await
            };
            let sent = tokio::select! {
                sent = sent => sent.is_ok(),
                _ = overdue(Some(&upload), timeouts.stall, &timeouts) => false,
            };
            if sent && reusable {
                lease.release();
            }
        });
    }

    fn cut_short(&self, cause: &dyn std::fmt::Display) -> CutShort {
        static COMPLAINTS: Throttle = Throttle::new();
        if self.upload_phase() != Phase::Broken && COMPLAINTS.allows(clock::now()) {
            let upstream = self.lease.as_ref().map(|lease| tracing::field::display(lease.pool()));
            warn!(upstream, %cause, "{CutShort}");
        }
        CutShort
    }
}
