//! The body of a request: on its way to the upstream, or thrown away.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CONNECTION, EXPECT};
use http::request::Parts;
use http::{HeaderValue, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Timeouts;

/// The largest unwanted body that is read so that its connection can be kept.
const MAX_DISCARD: u64 = 64 * 1024;

/// Makes sure that a client whose body we do not want still receives `response`.
pub fn discard<B>(
    head: &Parts,
    mut body: Incoming,
    mut response: Response<B>,
    timeouts: &Timeouts,
) -> Response<B> {
    if body.is_end_stream() {
        return response;
    }
    // Reading would send the `100 Continue` that the client is waiting for.
    let small = body.size_hint().upper().is_some_and(|size| size <= MAX_DISCARD);
    if small && !head.headers.contains_key(EXPECT) {
        tokio::spawn(timeout(timeouts.header, async move {
            while let Some(Ok(_)) = body.frame().await {}
        }));
    } else {
        // The socket lingers as it closes, so the rest of the upload does no harm.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    WaitingForClient,
    WaitingForUpstream,
    Done,
    /// The client's body ended early or was malformed.
    Broken,
}

/// Where an upload stands and since when, so that a delay is blamed on the right side.
pub struct Progress(Mutex<(Phase, Instant)>);

impl Progress {
    pub fn get(&self) -> (Phase, Instant) {
        *self.0.lock()
    }

    fn set(&self, phase: Phase) {
        let mut state = self.0.lock();
        // A poll that finds nothing new is not progress.
        if (state.0, phase) != (Phase::WaitingForClient, Phase::WaitingForClient) {
            *state = (phase, Instant::now());
        }
    }
}

/// `None` stands for no body.
#[derive(Default)]
pub struct Upload(Option<(Incoming, Arc<Progress>)>);

impl Upload {
    pub fn new(body: Incoming) -> Self {
        let progress =
            || Arc::new(Progress(Mutex::new((Phase::WaitingForUpstream, Instant::now()))));
        Self((!body.is_end_stream()).then(|| (body, progress())))
    }

    pub fn progress(&self) -> Option<Arc<Progress>> {
        self.0.as_ref().map(|(_, progress)| progress.clone())
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some((body, progress)) = &mut self.0 else { return Poll::Ready(None) };
        let polled = Pin::new(&mut *body).poll_frame(cx);
        progress.set(match &polled {
            Poll::Pending => Phase::WaitingForClient,
            Poll::Ready(Some(Err(_))) => Phase::Broken,
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !body.is_end_stream() => {
                Phase::WaitingForUpstream
            }
            Poll::Ready(_) => Phase::Done,
        });
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |(body, _)| body.size_hint())
    }
}
