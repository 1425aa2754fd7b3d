//! The body of a request on its way to the upstream.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::Version;
use http_body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{Upload, UpstreamError, trailers};
use crate::limiter::Limiter;
use crate::proxy::downstream::{Peer, drain_body};
use crate::proxy::{RequestHeaders, Route, Timeouts};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    WaitingForClient,
    WaitingForUpstream,
    Done,
    Malformed,
    /// The client left before the end of its body.
    Abandoned,
}

/// Where an upload stands and since when, so that a delay is blamed on the right side.
pub struct Progress {
    state: Mutex<(Phase, Instant)>,
}

impl Phase {
    /// Set if the client is the reason that the upload cannot finish.
    pub fn failure(self) -> Option<UpstreamError> {
        match self {
            Self::Malformed => Some(UpstreamError::BadRequest),
            Self::Abandoned => Some(UpstreamError::ClientLeft),
            _ => None,
        }
    }

    fn after(error: &hyper::Error) -> Self {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        match cause.map(io::Error::kind) {
            Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput) => Self::Malformed,
            _ => Self::Abandoned,
        }
    }
}

impl Progress {
    pub fn phase(&self) -> Phase {
        self.state.lock().0
    }

    fn set(&self, phase: Phase) {
        let mut state = self.state.lock();
        // A poll that finds nothing new is not progress.
        if (state.0, phase) != (Phase::WaitingForClient, Phase::WaitingForClient) {
            *state = (phase, Instant::now());
        }
    }
}

/// Returns when the wait for a response has gone on too long, saying whose fault that is.
/// `allowed_pause` is how long the client may pause.
pub async fn overdue(
    mut timer: Pin<&mut Sleep>,
    upload: Option<&Progress>,
    sent: Instant,
    allowed_pause: Duration,
    timeouts: &Timeouts,
) -> UpstreamError {
    let mut now = sent;
    loop {
        let (phase, since) = upload.map_or((Phase::Done, sent), |progress| *progress.state.lock());
        let (allowed, failure) = match phase {
            Phase::WaitingForClient => (allowed_pause, UpstreamError::UploadStalled),
            Phase::WaitingForUpstream => (timeouts.stall, UpstreamError::ResponseTimeout),
            Phase::Done => (timeouts.response, UpstreamError::ResponseTimeout),
            Phase::Malformed => return UpstreamError::BadRequest,
            Phase::Abandoned => return UpstreamError::ClientLeft,
        };
        let deadline = since.max(sent) + allowed;
        if deadline <= now {
            return failure;
        }
        // The upload may move on meanwhile, to a phase with a shorter wait.
        let look_again = upload.map_or(deadline, |_| now + timeouts.response.min(timeouts.stall));
        timer.as_mut().reset(deadline.min(look_again));
        timer.as_mut().await;
        now = Instant::now();
    }
}

/// Returns once the upstream has kept a request waiting for `span` on end. A client's pauses do not
/// count, or anyone could make the upstream look slow.
pub async fn kept_waiting(upload: Option<&Progress>, sent: Instant, span: Duration) {
    let mut now = sent;
    loop {
        let due = match upload.map_or((Phase::Done, sent), |progress| *progress.state.lock()) {
            (Phase::WaitingForClient | Phase::Malformed | Phase::Abandoned, _) => now + span,
            (Phase::WaitingForUpstream | Phase::Done, since) => since.max(sent) + span,
        };
        if due <= now {
            return;
        }
        sleep_until(due).await;
        now = Instant::now();
    }
}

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

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_clients_pauses_are_not_held_against_the_upstream() {
        let (sent, span) = (Instant::now(), Duration::from_millis(200));
        let state = Mutex::new((Phase::WaitingForUpstream, sent));
        let progress = Progress { state };
        let upload = async {
            for (millis, phase) in [(150, Phase::WaitingForClient), (900, Phase::Done)] {
                sleep(Duration::from_millis(millis)).await;
                progress.set(phase);
            }
        };
        tokio::join!(upload, kept_waiting(Some(&progress), sent, span));
        assert_eq!(sent.elapsed(), Duration::from_millis(1050) + span);
    }
}
