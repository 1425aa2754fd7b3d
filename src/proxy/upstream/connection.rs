//! A connection to an upstream, whichever version of HTTP it speaks.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, io};

use bytes::Bytes;
use http::Response;
use http_body::{Frame, SizeHint};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::http1::Http1;
use super::http2::{Http2, Http2Connection};
use super::origin::Scheme;
use super::{Origin, RequestParts, Target, UpstreamError};
use crate::proxy::write_batch::WriteBatcher;

/// A shared connection to a host that has vanished would get calls until TCP gave up, in a quarter
/// of an hour. Pings would find it too, but gRPC servers hang up on those.
#[cfg(target_os = "linux")]
const MAX_UNACKNOWLEDGED: std::time::Duration = std::time::Duration::from_secs(20);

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

impl Protocol {
    /// Whatever a server at `origin` speaks, this reaches it.
    pub fn for_probes(origin: &Origin) -> Self {
        if origin.scheme() == Scheme::Http { Self::Http1 } else { Self::Http2 }
    }
}

/// Dropping this closes the connection, or resets the stream, whatever it was waiting for.
pub enum Connection {
    Http1(Http1),
    Http2(Http2),
}

impl Connection {
    pub async fn open(
        Target { origin, trust, .. }: &Target,
        address: &Address,
        protocol: Protocol,
        write_batcher: &WriteBatcher,
    ) -> Result<Self, UpstreamError> {
        let stream = match address {
            Address::Tcp(address) => TcpStream::connect(address).await?,
            Address::Unix(path) => {
                return Self::over(UnixStream::connect(path).await?, protocol, origin).await;
            }
        };
        stream.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        if protocol == Protocol::Http2 {
            socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(MAX_UNACKNOWLEDGED))?;
        }
        let stream = write_batcher.attach(stream, ());
        let Some(trust) = trust else {
            if protocol == Protocol::Http2 {
                return Self::over(stream, protocol, origin).await;
            }
            // These halves need no lock between them.
            let (reader, writer) = stream.into_inner();
            return Ok(Self::Http1(Http1::new(Box::new(reader), Box::new(writer))));
        };

        let config = if protocol == Protocol::Http2 { &trust.http2 } else { &trust.http1 };
        let name = ServerName::try_from(origin.host().to_owned()).map_err(io::Error::other)?;
        let stream = TlsConnector::from(config.clone()).connect(name, stream).await?;
        let agreed = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Self::over(stream, if agreed { Protocol::Http2 } else { Protocol::Http1 }, origin).await
    }

    async fn over(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        protocol: Protocol,
        origin: &Origin,
    ) -> Result<Self, UpstreamError> {
        if protocol == Protocol::Http2 {
            return Ok(Self::Http2(Http2::on(Arc::new(Http2Connection::open(io, origin).await?))));
        }
        let (reader, writer) = tokio::io::split(io);
        Ok(Self::Http1(Http1::new(Box::new(reader), Box::new(writer))))
    }

    /// Returns the head of the response. Its body is then read with [`Self::poll_frame`].
    pub async fn send(
        &mut self,
        message: &mut RequestParts<'_>,
    ) -> Result<Response<()>, UpstreamError> {
        match self {
            Self::Http1(http1) => http1.send(message).await,
            Self::Http2(http2) => Box::pin(http2.send(message)).await,
        }
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, UpstreamError>> {
        match self {
            Self::Http1(http1) => http1.poll_frame(cx),
            Self::Http2(http2) => http2.poll_frame(cx),
        }
    }

    pub fn is_end_stream(&self) -> bool {
        match self {
            Self::Http1(http1) => http1.is_end_stream(),
            Self::Http2(http2) => http2.is_end_stream(),
        }
    }

    pub fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(http1) => http1.size_hint(),
            Self::Http2(http2) => http2.size_hint(),
        }
    }

    pub fn is_uploading(&self) -> bool {
        match self {
            Self::Http1(http1) => http1.is_uploading(),
            Self::Http2(http2) => http2.is_uploading(),
        }
    }

    /// Returns when nothing more of the request will be written.
    pub async fn uploaded(&mut self) {
        match self {
            Self::Http1(http1) => http1.uploaded().await,
            Self::Http2(http2) => http2.uploaded().await,
        }
    }
}
