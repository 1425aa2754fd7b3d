//! The body of an upstream's response.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep, sleep};

use super::{Failure, Lease};
use crate::proxy::Timeouts;

pub struct Download {
    body: Incoming,
    lease: Option<Lease>,
    patience: Duration,
    /// Made when first needed: most bodies arrive with their head.
    timer: Option<Pin<Box<Sleep>>>,
    waiting: bool,
}

impl Download {
    pub(super) fn new(body: Incoming, lease: Lease, timeouts: &Timeouts) -> Self {
        // A body of known length is due. Any other may be a stream with nothing to say.
        let patience =
            if body.size_hint().exact().is_some() { timeouts.stall } else { timeouts.stream };
        let mut download = Self { body, lease: Some(lease), patience, timer: None, waiting: false };
        if download.is_end_stream() {
            download.finish();
        }
        download
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(self.patience)));
            if !std::mem::replace(&mut self.waiting, true) {
                timer.as_mut().reset(Instant::now() + self.patience);
            }
            ready!(timer.as_mut().poll(cx));
            return Poll::Ready(Some(Err(Failure::ResponseTimeout)));
        };
        self.waiting = false;
        let frame = frame.transpose()?;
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

    fn finish(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.release();
        }
    }
}
