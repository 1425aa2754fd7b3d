//! Serves one client's connection.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use http::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tracing::debug;

use super::activity::Activity;
use super::handle::handle;
use super::socket::Socket;
use super::worker::Worker;

/// Also the most that is buffered in either direction.
pub const MAX_HEAD_BYTES: usize = 64 * 1024;

/// The other end of a connection: the client itself, or a proxy in front of us.
pub struct Client {
    pub worker: Arc<Worker>,
    pub ip: IpAddr,
    pub ip_text: HeaderValue,
    pub activity: Activity,
}

pub async fn serve(worker: Arc<Worker>, stream: TcpStream, ip: IpAddr) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let ip_text = HeaderValue::try_from(ip.to_string())?;
    let client = Arc::new(Client { worker, ip, ip_text, activity: Activity::new() });

    let service = service_fn(|request| handle(client.clone(), request).map(Ok::<_, Infallible>));
    let connection = http1::Builder::new()
        .max_buf_size(MAX_HEAD_BYTES)
        .header_read_timeout(None)
        .serve_connection(TokioIo::new(Socket::new(stream, client.clone())), service);
    let timeouts = || client.worker.proxy.snapshot.load().rules.timeouts;
    tokio::select! {
        biased;
        result = connection => result?,
        () = client.activity.overdue(timeouts) => debug!("closing an idle or stalled connection"),
    }
    Ok(())
}
