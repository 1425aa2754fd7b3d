//! A client's socket, which reports activity and closes without losing the last response.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf, Ready};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::{DownstreamConn, proxy_protocol};
use crate::proxy::write_batch::Stream;

/// Closing a socket with unread input sends a reset, which destroys a response that the client
/// has yet to read. So input is thrown away until it ends, pauses this long, or has gone on for
/// `MAX_LINGER`.
const LINGER_PAUSE: Duration = Duration::from_secs(2);
const MAX_LINGER: Duration = Duration::from_secs(30);
/// Finds a client that vanished from a silent stream.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

pub struct Socket {
    stream: Stream,
    /// What was read along with a PROXY header.
    unread: Bytes,
    client: Arc<DownstreamConn>,
    has_read: bool,
    resets_on_drop: bool,
    lingering: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Socket {
    pub fn new(stream: TcpStream, unread: Bytes, client: Arc<DownstreamConn>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        // The kernel would take megabytes, and a slow reader would then look like a stalled one.
        #[cfg(target_os = "linux")]
        SockRef::from(&stream).set_tcp_notsent_lowat(128 * 1024)?;
        let stream = client.worker.connector.write_batcher.attach(stream, client.clone());
        Ok(Self { stream, unread, client, has_read: false, resets_on_drop: false, lingering: None })
    }

    fn reset_on_drop(&mut self, reset: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.resets_on_drop, reset) == reset {
            return Ok(());
        }
        SockRef::from(self.stream.reader().socket()).set_linger(reset.then_some(Duration::ZERO))
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        } else {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(length));
        }
        if !std::mem::replace(&mut self.has_read, true) {
            proxy_protocol::warn_if_header(buffer.filled());
        }
        self.client.peer.activity.bytes_arrived();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.client.end_of_stream_matters.load(Relaxed) {
            self.reset_on_drop(true)?;
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.client.disconnect_check_due.load(Relaxed) {
            self.client.disconnect_check_due.store(false, Relaxed);
            let readiness = self.stream.reader().socket().ready(Interest::READABLE).now_or_never();
            if readiness.transpose()?.is_some_and(Ready::is_read_closed) {
                return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.lingering.is_none() {
            ready!(Pin::new(&mut self.stream).poll_shutdown(cx))?;
            self.reset_on_drop(false)?;
        }
        let Self { stream, lingering, .. } = self.get_mut();
        let (pause, end) = lingering
            .get_or_insert_with(|| (Box::pin(sleep(LINGER_PAUSE)), Instant::now() + MAX_LINGER));
        let mut scratch = [0; 16 * 1024];
        while pause.as_mut().poll(cx).is_pending() {
            let mut unwanted = ReadBuf::new(&mut scratch);
            ready!(Pin::new(&mut *stream).poll_read(cx, &mut unwanted))?;
            if unwanted.filled().is_empty() || Instant::now() >= *end {
                break;
            }
            pause.as_mut().reset(Instant::now() + LINGER_PAUSE);
        }
        Poll::Ready(Ok(()))
    }
}
