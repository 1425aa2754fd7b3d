//! An HTTP/2 connection to an upstream.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use h2::Ping;
use h2::client::{Builder, SendRequest};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::task::AbortOnDropHandle;

use crate::proxy::upstream::{Origin, UpstreamError};
use crate::proxy::{MAX_BUFFERED_BYTES, MAX_HEAD_BYTES};

const MAX_STREAMS: u32 = 128;
/// What the upstream may send ahead of one client.
const STREAM_WINDOW: u32 = 512 * 1024;

/// Its pool holds one reference, and each of its streams another. It closes with the last.
pub struct Http2Connection {
    pub(super) scheme: &'static str,
    sender: SendRequest<Bytes>,
    is_retired: AtomicBool,
    _task: AbortOnDropHandle<Result<(), h2::Error>>,
}

impl Http2Connection {
    pub async fn open(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: &Origin,
    ) -> Result<Self, UpstreamError> {
        let handshake = Builder::new()
            .enable_push(false)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_send_buffer_size(MAX_BUFFERED_BYTES)
            .initial_window_size(STREAM_WINDOW)
            // Every stream has its whole window, so that a slow client holds up no other.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .handshake(io);
        let (sender, mut connection) = handshake.await.map_err(UpstreamError::broke_off)?;
        let pings = connection.ping_pong();
        let task = AbortOnDropHandle::new(tokio::spawn(connection));
        // The answer comes after the upstream's settings, which say how many streams it takes.
        if let Some(mut pings) = pings {
            pings.ping(Ping::opaque()).await.map_err(UpstreamError::broke_off)?;
        }
        let scheme = if origin.uses_tls() { "https" } else { "http" };
        Ok(Self { scheme, sender, is_retired: false.into(), _task: task })
    }

    pub(super) fn sender(&self) -> SendRequest<Bytes> {
        self.sender.clone()
    }

    pub fn streams(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    pub fn has_room(self: &Arc<Self>) -> bool {
        self.streams() < self.sender.current_max_send_streams().min(MAX_STREAMS as usize)
    }

    /// It gets no more requests, and those under way go on.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub fn takes_requests(&self) -> bool {
        let readiness = self.sender().poll_ready(&mut Context::from_waker(Waker::noop()));
        !self.is_retired.load(Relaxed) && matches!(readiness, Poll::Ready(Ok(())))
    }
}
