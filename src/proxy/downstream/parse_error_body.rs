//! Puts a problem document in place of hyper's bare answer to a head that it cannot parse.
//!
//! hyper has no hook for that answer, but it is the only one that is written with no request behind it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::poll_write_buf;

use super::DownstreamConn;
use crate::decision_service::{NGINX_STATUS, Protocol};
use crate::limiter::Problem;
use crate::proxy::problems;

pub struct ParseErrorRewriter<Io> {
    io: Io,
    client: Arc<DownstreamConn>,
    unsent: Bytes,
    has_agreed_on_http2: bool,
}

impl<Io> ParseErrorRewriter<Io> {
    pub fn new(io: Io, client: Arc<DownstreamConn>, has_agreed_on_http2: bool) -> Self {
        Self { io, client, unsent: Bytes::new(), has_agreed_on_http2 }
    }
}

fn problem_of(response: &[u8]) -> Option<Problem<'static>> {
    // After a request in HTTP/1.0, hyper answers in that.
    match response.strip_prefix(b"HTTP/1.")?.get(2..5)? {
        b"400" => Some(Problem::bad_request("The request is not valid HTTP.")),
        b"414" => Some(Problem::PATH_TOO_LONG),
        b"431" => Some(Problem::HEAD_TOO_LARGE),
        _ => None,
    }
}

impl<Io: AsyncRead + Unpin> AsyncRead for ParseErrorRewriter<Io> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl<Io: AsyncWrite + Unpin> AsyncWrite for ParseErrorRewriter<Io> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Some(problem) =
            problem_of(bytes).filter(|_| self.client.peer.activity.no_response_pending())
        else {
            return Pin::new(&mut self.io).poll_write(cx, bytes);
        };
        // This was a bad preface, and the client would take an HTTP/1 answer for frames.
        if self.has_agreed_on_http2 {
            return Poll::Ready(Ok(bytes.len()));
        }
        self.unsent = match self.client.role.service().map(|service| service.protocol) {
            // The head is mostly the client's, and nginx takes nothing but a 403 for a refusal.
            Some(Protocol::Nginx) => format!(
                "HTTP/1.1 403 Forbidden\r\nconnection: close\r\ncontent-length: 0\r\n\
                 {NGINX_STATUS}: {}\r\n\r\n",
                problem.status.as_u16()
            ),
            _ => problems::last_response(&problem),
        }
        .into();
        Poll::Ready(Ok(bytes.len()))
    }

    /// hyper flushes only once it has written all that it had.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { io, client, unsent, .. } = self.get_mut();
        client.peer.activity.all_written();
        while !unsent.is_empty() {
            if ready!(poll_write_buf(Pin::new(&mut *io), cx, unsent))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Pin::new(io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
