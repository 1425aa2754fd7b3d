//! The admin port: metrics and health.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use crate::telemetry::Metrics;

const MAX_CONNECTIONS: usize = 128;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Admin {
    pub metrics: Arc<Metrics>,
    draining: AtomicBool,
}

impl Admin {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { metrics, draining: false.into() }
    }

    pub fn begin_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        // The oldest connection makes way, so that idle ones cannot lock out a health check.
        let mut open = VecDeque::<AbortHandle>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let admin = self.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(admin.answer(&request)))
            });
            let mut server = http1::Builder::new();
            let connection = server
                .timer(TokioTimer::new())
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                open.pop_front().inspect(AbortHandle::abort);
            }
            open.push_back(tokio::spawn(connection).abort_handle());
        }
    }

    fn answer(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "use GET\n");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        match request.uri().path() {
            "/readyz" if self.draining.load(Relaxed) => {
                text(StatusCode::SERVICE_UNAVAILABLE, "draining\n")
            }
            "/healthz" | "/readyz" => text(StatusCode::OK, "ok\n"),
            "/metrics" => match self.metrics.render() {
                Ok(metrics) => text(StatusCode::OK, metrics),
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
            },
            _ => text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"),
        }
    }
}

fn text(status: StatusCode, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, kind);
    response
}
