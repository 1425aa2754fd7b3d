//! A client's socket, which reports activity and closes without losing the last response.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

use super::connection::Client;

/// Closing a socket with unread input sends a reset, which destroys a response that the client
/// has yet to read. So input is thrown away until it ends, pauses this long, or has gone on for
/// `MAX_LINGER`.
const LINGER_PAUSE: Duration = Duration::from_secs(2);
const MAX_LINGER: Duration = Duration::from_secs(30);

pub struct Socket {
    stream: TcpStream,
    client: Arc<Client>,
    lingering: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Socket {
    pub fn new(stream: TcpStream, client: Arc<Client>) -> Self {
        Self { stream, client, lingering: None }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.client.activity.bytes_arrived();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, lingering, .. } = self.get_mut();
        if lingering.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(cx))?;
        }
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
