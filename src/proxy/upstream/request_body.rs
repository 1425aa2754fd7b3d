//! The body of a request on its way to the upstream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Version;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Phase, Progress, Upload, trailers};
use crate::limiter::Limiter;
use crate::proxy::downstream::{Peer, drain_body};
use crate::proxy::{RequestHeaders, Route};

/// `None` stands for no body.
#[derive(Default)]
pub struct RequestBody(Option<Box<Inner>>);

struct Inner {
    body: Upload,
    version: Version,
    progress: Arc<Progress>,
    client: Arc<Peer>,
    limiter: Arc<Limiter>,
    set_headers: Option<Arc<RequestHeaders>>,
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let Some(inner) = self.0.take() else { return };
        let Inner { body, version, client, .. } = *inner;
        client.activity.ended();
        if version == Version::HTTP_2
            && let Some(rest) = body.incoming.filter(|rest| !rest.is_end_stream())
        {
            drain_body::discard_stream(rest);
        }
    }
}

impl RequestBody {
    pub fn new(
        body: Upload,
        version: Version,
        client: &Arc<Peer>,
        limiter: &Arc<Limiter>,
        route: &Route,
    ) -> Self {
        Self((!body.is_end_stream()).then(|| {
            // An upload can outlast its response, and its bytes are not the next request's.
            client.activity.upload_began();
            let state = Mutex::new((Phase::WaitingForUpstream, Instant::now()));
            let progress = Arc::new(Progress { state });
            Box::new(Inner {
                body,
                version,
                progress,
                client: client.clone(),
                limiter: limiter.clone(),
                set_headers: route.request_headers.clone(),
            })
        }))
    }

    /// `read` is all that has been taken from this body.
    pub(super) fn put_back(&mut self, read: Vec<u8>) {
        if let Some(inner) = &mut self.0 {
            inner.body.put_back(read.into());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn progress(&self) -> Option<Arc<Progress>> {
        self.0.as_ref().map(|inner| inner.progress.clone())
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Some(Inner { body, progress, client, limiter, set_headers, .. }) =
            self.0.as_deref_mut()
        else {
            return Poll::Ready(None);
        };
        let mut polled = Pin::new(&mut *body).poll_frame(cx);
        progress.set(match &mut polled {
            Poll::Pending => Phase::WaitingForClient,
            Poll::Ready(None) => Phase::Done,
            Poll::Ready(Some(Err(error))) => Phase::after(error),
            Poll::Ready(Some(Ok(frame))) => {
                if let Some(fields) = frame.trailers_mut() {
                    trailers::strip(fields, client.ip, &limiter.identity, set_headers.as_deref());
                }
                // HTTP/1 does not come back for more once it has sent the announced length.
                let complete = body.is_end_stream() || body.size_hint().exact() == Some(0);
                if frame.is_data() && !complete { Phase::WaitingForUpstream } else { Phase::Done }
            }
        });
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|inner| inner.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |inner| inner.body.size_hint())
    }
}
