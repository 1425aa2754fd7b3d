//! Serves one client's connection.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::future::BoxFuture;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::h2_executor::H2Executor;
use super::idle_timeout::TimeoutKind;
use super::parse_error_body::ParseErrorRewriter;
use super::proxy_protocol::Preamble;
use super::socket::Socket;
use super::wake_filter::PollWhenWoken;
use super::{DownstreamConn, IdleTracker, Peer, Role, Scheme, proxy_protocol, reject};
use crate::proxy::handle::handle;
use crate::proxy::handle_question::handle_question;
use crate::proxy::worker::{ConnectionGuard, Worker};
use crate::proxy::{MAX_BUFFERED_BYTES, MAX_HEAD_BYTES, Timeouts};
use crate::telemetry::log::Throttle;

/// What an HTTP/2 client may upload ahead of the upstream, on one stream and on all together.
const STREAM_WINDOW: u32 = 512 * 1024;
const CONNECTION_WINDOW: u32 = 4 * 1024 * 1024;
/// Longer than gateways keep an idle connection, so that none asks on one that is being closed.
const ASKER_IDLE: Duration = Duration::from_secs(300);

pub async fn serve(
    worker: Arc<Worker>,
    mut stream: TcpStream,
    peer: IpAddr,
    role: Role,
    guard: ConnectionGuard,
) -> anyhow::Result<()> {
    let accepted = Instant::now();
    let snapshot = worker.proxy.snapshot.load_full();
    let (rules, proxies) = (&snapshot.rules, &snapshot.rules.limiter.identity.proxies);
    let deadline = accepted + rules.timeouts.header;

    let (scheme, service) = (role.scheme(), role.service());
    let has_header = proxies.proxy_protocol && service.is_none() && proxies.trusted.contains(peer);
    let Preamble { client, had_tls, unread } = if has_header {
        timeout_at(deadline, proxy_protocol::read(&mut stream))
            .await?
            .inspect_err(warn_of_header)?
    } else {
        Preamble::default()
    };
    let ip = client.unwrap_or(peer);
    let bounded = !service.map_or(&proxies.trusted, |service| &service.allow).contains(ip);
    let address = bounded.then(|| worker.addresses.admit(ip, rules.bounds.connections_per_address));
    if matches!(address, Some(None)) {
        worker.proxy.metrics.connection_refused("per_address");
        reject(stream.into_std()?, scheme);
        return Ok(());
    }

    let client = Arc::new(DownstreamConn {
        worker,
        role,
        peer: Arc::new(Peer::new(
            ip,
            if had_tls { Scheme::Https } else { scheme },
            IdleTracker::of_connection(accepted),
        )),
        end_of_stream_matters: false.into(),
        disconnect_check_due: false.into(),
        _guard: guard,
        _address: address.flatten(),
    });
    let socket = Socket::new(stream, unread, client.clone())?;
    let tls = rules.tls.clone();
    // An old config should not be kept alive by a long connection.
    drop(snapshot);
    match scheme {
        Scheme::Http => serve_http(socket, &client, false).await,
        // Boxed, so that a plain connection does not carry the room for this.
        Scheme::Https => {
            let acceptor = TlsAcceptor::from(tls.context("there is no certificate")?.config);
            let handshake = Box::pin(timeout_at(deadline, acceptor.accept(socket)));
            let serving = {
                let stream = handshake.await??;
                let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                Box::pin(serve_http(stream, &client, is_http2))
            };
            serving.await
        }
    }
}

fn warn_of_header(error: &anyhow::Error) {
    static WARNINGS: Throttle = Throttle::new();
    if error.is::<proxy_header::Error>() && WARNINGS.allows() {
        warn!("a trusted proxy sent no valid PROXY header, which client.proxy_protocol requires");
    }
}

fn timeouts(client: &DownstreamConn) -> Timeouts {
    let mut timeouts = client.worker.proxy.timeouts();
    if client.role.service().is_some() {
        timeouts.idle = timeouts.idle.max(ASKER_IDLE);
    }
    timeouts
}

enum Interruption {
    TimedOut(TimeoutKind),
    Drain,
    Stop,
}

/// HTTP/1 or HTTP/2, whichever the first bytes show.
async fn serve_http(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    client: &Arc<DownstreamConn>,
    has_agreed_on_http2: bool,
) -> anyhow::Result<()> {
    let (worker, activity) = (&client.worker, &client.peer.activity);
    let mut server = auto::Builder::new(H2Executor(worker.proxy.timeouts()));
    server.http1().max_buf_size(MAX_HEAD_BYTES).writev(false).header_read_timeout(None);
    server
        .http2()
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_concurrent_streams(worker.proxy.snapshot.load().rules.bounds.streams)
        .max_send_buf_size(MAX_BUFFERED_BYTES)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW);
    let service = service_fn({
        let client = client.clone();
        // Boxed, or hyper would keep room for a request on every idle connection.
        move |request| -> BoxFuture<'static, _> {
            match client.role.service() {
                // Allocating first lets it be made in place, where `Box::pin` would copy all of it.
                None => {
                    let handling = Box::write(Box::new_uninit(), handle(client.clone(), request));
                    Box::into_pin(handling)
                }
                Some(service) => {
                    Box::pin(handle_question(client.clone(), service.clone(), request))
                }
            }
        }
    });
    let io = TokioIo::new(ParseErrorRewriter::new(io, client.clone(), has_agreed_on_http2));
    let mut connection = pin!(server.serve_connection_with_upgrades(io, service));

    let mut closing = false;
    loop {
        let served = poll_fn(|cx| match connection.as_mut().poll(cx) {
            Poll::Pending if activity.is_reset_flood() => Poll::Ready(Err("reset flood".into())),
            Poll::Pending => {
                activity.time_partial_head();
                Poll::Pending
            }
            done => done,
        });
        let interrupted = pin!(async move {
            let overdue = activity.overdue(|| timeouts(client), || client.check_disconnect());
            tokio::select! {
                overdue = overdue => Interruption::TimedOut(overdue),
                () = worker.drain.closing(), if !closing => Interruption::Drain,
                () = worker.drain.over() => Interruption::Stop,
            }
        });
        tokio::select! {
            biased;
            result = served => return result.map_err(|error| anyhow!(error)),
            interruption = PollWhenWoken::new(interrupted) => match interruption {
                // The client gets as long to close as it would to send a head.
                Interruption::TimedOut(TimeoutKind::Idle) if !closing => activity.start_head_timer(),
                Interruption::TimedOut(overdue) => bail!("overdue: {overdue:?}"),
                Interruption::Drain => {}
                Interruption::Stop => bail!("cut off by a stop"),
            },
        }
        // This lets TLS and HTTP/2 say goodbye, and lets requests under way finish.
        connection.as_mut().graceful_shutdown();
        closing = true;
    }
}
