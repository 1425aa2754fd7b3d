//! HTTP/2 at the level of frames, for tests that have to misbehave.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::Request;
use tokio::net::{TcpListener, TcpStream};

pub struct Http2(pub SendRequest<Bytes>);

impl Http2 {
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut client = h2::client::Builder::new();
        let handshake = client.initial_connection_window_size(1 << 24).handshake(stream);
        let (sender, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub fn request(method: &str, path: &str) -> http::request::Builder {
        Request::builder().method(method).uri(format!("http://api.test{path}"))
    }

    pub async fn begin(
        &mut self,
        request: http::request::Builder,
        whole: bool,
    ) -> (ResponseFuture, SendStream<Bytes>) {
        std::future::poll_fn(|cx| self.0.poll_ready(cx)).await.unwrap();
        self.0.send_request(request.body(()).unwrap(), whole).unwrap()
    }

    pub async fn get(&mut self, path: &str) -> Result<http::Response<RecvStream>, h2::Error> {
        self.begin(Self::request("GET", path), true).await.0.await
    }

    /// Reads a body to its end, and returns its length.
    pub async fn drain(mut body: RecvStream) -> Result<usize, h2::Error> {
        let mut length = 0;
        while let Some(chunk) = body.data().await.transpose()? {
            body.flow_control().release_capacity(chunk.len())?;
            length += chunk.len();
        }
        Ok(length)
    }
}

/// Starts an h2c upstream, and returns its URL.
pub async fn serve_http2<F: Future<Output = ()> + Send + 'static>(
    script: impl Fn(Request<RecvStream>, SendResponse<Bytes>) -> F + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (url, script) = (format!("h2c://{}", listener.local_addr().unwrap()), Arc::new(script));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let script = script.clone();
            tokio::spawn(async move {
                let mut connection = h2::server::handshake(stream).await.unwrap();
                while let Some(Ok((request, respond))) = connection.accept().await {
                    tokio::spawn(script(request, respond));
                }
            });
        }
    });
    url
}
