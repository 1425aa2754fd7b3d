//! Times a request that is under way, and blames a delay on the client or on the upstream.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

use super::UpstreamError;
use crate::proxy::Timeouts;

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
    pub(super) state: Mutex<(Phase, Instant)>,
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

    pub(super) fn after(error: &hyper::Error) -> Self {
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

    pub(super) fn set(&self, phase: Phase) {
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
