//! HTTP on the admin port.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use proxy_header::{ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::api::{self, Problem};
use super::{Admin, dashboard};
use crate::telemetry::log::Throttle;

const MAX_CONNECTIONS: usize = 128;
/// For a head, and for a body.
const MAX_BYTES: usize = 16 * 1024;
const FIRST_BYTES_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

impl Admin {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        // The oldest connection makes way, so that idle ones cannot lock out a health check.
        let mut open = VecDeque::<AbortHandle>::new();
        loop {
            let Ok((mut stream, peer)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let admin = self.clone();
            let service = service_fn(move |request| {
                let admin = admin.clone();
                async move { Ok::<_, Infallible>(admin.answer(request, peer.ip()).await) }
            });
            let connection = async move {
                skip_proxy_header(&mut stream).await?;
                let mut server = http1::Builder::new();
                server.timer(TokioTimer::new()).max_buf_size(MAX_BYTES);
                anyhow::Ok(server.serve_connection(TokioIo::new(stream), service).await?)
            };

            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
            open.push_back(tokio::spawn(connection).abort_handle());
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: IpAddr,
    ) -> Response<Full<Bytes>> {
        // A gateway would take the dashboard's 200 for a pass, and limit nothing.
        if ["x-forwarded-method", "x-forwarded-uri"]
            .into_iter()
            .all(|name| request.headers().contains_key(name))
        {
            static WARNINGS: Throttle = Throttle::new();
            let fix = "a gateway is asking the admin port; point it at a [[decision_service]]";
            if WARNINGS.allows() {
                warn!("{fix}");
            }
            return refuse(&Problem::invalid(fix));
        }
        let path = request.uri().path();
        if path.starts_with("/api/") {
            return match self.call(request, peer).await {
                Ok(json) => reply(StatusCode::OK, "application/json", json),
                Err(problem) => refuse(&problem),
            };
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return refuse(&Problem::new(StatusCode::METHOD_NOT_ALLOWED, "use GET"));
        }
        if let Some((kind, content)) = dashboard::file(path) {
            return reply(StatusCode::OK, kind, content);
        }

        match path {
            "/readyz" if self.draining.load(Relaxed) => {
                reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n")
            }
            "/healthz" | "/readyz" => reply(StatusCode::OK, TEXT, "ok\n"),
            "/metrics" => match self.metrics.render() {
                Ok(metrics) => reply(StatusCode::OK, TEXT, metrics),
                Err(error) => refuse(&Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error)),
            },
            _ => {
                refuse(&Problem::new(StatusCode::NOT_FOUND, "try /, /metrics, /healthz or /readyz"))
            }
        }
    }

    async fn call(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: IpAddr,
    ) -> Result<String, Problem> {
        let actor = self.authorise(request.headers(), peer).await?;

        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BYTES).collect().await;
        let body = body.map_err(|_| {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is broken, or over 16 KiB")
        })?;
        // A change runs to its end, and to the log, even if its sender leaves.
        let work = tokio::spawn(async move {
            api::dispatch(&self, &actor, &head.method, head.uri.path(), &body.to_bytes()).await
        });
        work.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }
}

/// A balancer that speaks the PROXY protocol does so on its health checks too. Nothing in it is believed.
async fn skip_proxy_header(stream: &mut TcpStream) -> anyhow::Result<()> {
    let mut first = [0; 1024];
    let length = timeout(FIRST_BYTES_TIMEOUT, stream.peek(&mut first)).await??;
    if let Ok((_, length)) = ProxyHeader::parse(&first[..length], ParseConfig::default()) {
        stream.read_exact(&mut first[..length]).await?;
    }
    Ok(())
}

fn refuse(problem: &Problem) -> Response<Full<Bytes>> {
    let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let json = serde_json::to_string(problem).unwrap_or_default();
    let mut response = reply(status, "application/problem+json", json);
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

fn reply(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = [
        (CONTENT_TYPE, kind),
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, dashboard::POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    for (name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
