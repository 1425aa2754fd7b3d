//! Opens a connection to an upstream.
//!
//! An HTTP/2 connection carries one request at a time, as with nginx. That spares a slow stream
//! from holding up the others, and both versions then pool alike.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, io};

use futures_util::future::Either;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::rt::Executor;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::hear_out::HearOut;
use super::{Failure, Target, Upload};
use crate::proxy::MAX_HEAD_BYTES;

/// What an HTTP/2 upstream may send ahead of the client.
const WINDOW: u32 = 512 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    /// Over TLS, this is a wish that the server may decline.
    Http2,
}

/// Dropping this closes the connection at once, whatever it was waiting for.
pub enum Connection {
    Http1(http1::SendRequest<Upload>, AbortOnDropHandle<hyper::Result<()>>),
    Http2(http2::SendRequest<Upload>, DropGuard),
}

impl Connection {
    pub async fn open(
        target: &Target,
        address: &Address,
        protocol: Protocol,
    ) -> Result<Self, Failure> {
        let stream = match address {
            Address::Tcp(address) => TcpStream::connect(address).await?,
            Address::Unix(path) => {
                return Self::over(UnixStream::connect(path).await?, protocol).await;
            }
        };
        stream.set_nodelay(true)?;
        let Some(trust) = &target.trust else { return Self::over(stream, protocol).await };

        let config = if protocol == Protocol::Http2 { &trust.http2 } else { &trust.http1 };
        let name =
            ServerName::try_from(target.origin.host().to_owned()).map_err(io::Error::other)?;
        let stream = TlsConnector::from(config.clone()).connect(name, stream).await?;
        let agreed = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Self::over(stream, if agreed { Protocol::Http2 } else { Protocol::Http1 }).await
    }

    async fn over(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        protocol: Protocol,
    ) -> Result<Self, Failure> {
        if protocol == Protocol::Http1 {
            let io = TokioIo::new(HearOut(io));
            let mut client = http1::Builder::new();
            let (sender, driver) =
                client.writev(false).max_buf_size(MAX_HEAD_BYTES).handshake(io).await?;
            let driver = tokio::spawn(driver.with_upgrades());
            return Ok(Self::Http1(sender, AbortOnDropHandle::new(driver)));
        }
        let tasks = Tasks(CancellationToken::new());
        let guard = tasks.0.clone().drop_guard();
        let (sender, driver) = http2::Builder::new(tasks.clone())
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .max_send_buf_size(MAX_HEAD_BYTES)
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .handshake(TokioIo::new(io))
            .await?;
        tasks.execute(driver);
        Ok(Self::Http2(sender, guard))
    }

    pub fn protocol(&self) -> Protocol {
        match self {
            Self::Http1(..) => Protocol::Http1,
            Self::Http2(..) => Protocol::Http2,
        }
    }

    pub fn is_ready(&self) -> bool {
        match self {
            Self::Http1(sender, _driver) => sender.is_ready(),
            Self::Http2(sender, _tasks) => sender.is_ready(),
        }
    }

    pub async fn ready(&mut self) -> hyper::Result<()> {
        match self {
            Self::Http1(sender, _) => sender.ready().await,
            Self::Http2(sender, _) => sender.ready().await,
        }
    }

    pub fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> + use<>
    {
        match self {
            Self::Http1(sender, _) => Either::Left(sender.try_send_request(request)),
            Self::Http2(sender, _) => Either::Right(Box::pin(sender.try_send_request(request))),
        }
    }
}

/// Runs the several tasks of an HTTP/2 connection, and ends them together.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}
