//! HTTP on the admin port.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, VIA,
    WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::Admin;
use super::api::{self, Problem};

const MAX_CONNECTIONS: usize = 128;
/// For a head, and for a body.
const MAX_BYTES: usize = 16 * 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const DASHBOARD: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("dashboard/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("dashboard/icon.svg")),
    ("/main.js", SCRIPT, include_str!("dashboard/main.js")),
    ("/common.js", SCRIPT, include_str!("dashboard/common.js")),
    ("/overview.js", SCRIPT, include_str!("dashboard/overview.js")),
    ("/caller.js", SCRIPT, include_str!("dashboard/caller.js")),
];
/// Callers' names are shown here, so nothing but our own files may run, and no text becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

impl Admin {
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
                let admin = admin.clone();
                async move { Ok::<_, Infallible>(admin.answer(request).await) }
            });
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).max_buf_size(MAX_BYTES);
            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                open.pop_front().inspect(AbortHandle::abort);
            }
            open.push_back(
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service)).abort_handle(),
            );
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let path = request.uri().path();
        let readable = [Method::GET, Method::HEAD].contains(request.method());
        match (path, DASHBOARD.iter().find(|(own, ..)| *own == path)) {
            (api, _) if api.starts_with("/api/") => match self.call(request).await {
                Ok(json) => reply(StatusCode::OK, "application/json", json),
                Err(problem) => refuse(&problem),
            },
            _ if !readable => refuse(&Problem::new(StatusCode::METHOD_NOT_ALLOWED, "use GET")),
            (_, Some((_, kind, content))) => reply(StatusCode::OK, kind, *content),
            ("/readyz", _) if self.draining.load(Relaxed) => {
                reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "draining\n")
            }
            ("/healthz" | "/readyz", _) => reply(StatusCode::OK, TEXT, "ok\n"),
            ("/metrics", _) => match self.metrics.render() {
                Ok(metrics) => reply(StatusCode::OK, TEXT, metrics),
                Err(error) => refuse(&Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error)),
            },
            _ => {
                refuse(&Problem::new(StatusCode::NOT_FOUND, "try /, /metrics, /healthz or /readyz"))
            }
        }
    }

    async fn call(self: Arc<Self>, request: Request<Incoming>) -> Result<String, Problem> {
        self.authorise(request.headers())?;
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_BYTES).collect().await;
        let body = body.map_err(|_| {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is broken, or over 16 KiB")
        })?;
        // A change runs to its end, and to the log, even if its sender leaves.
        let work = tokio::spawn(async move {
            api::dispatch(&self, &head.method, head.uri.path(), &body.to_bytes()).await
        });
        work.await.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
    }

    fn authorise(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let Some(expected) = self.proxy.snapshot().rules.admin_token else {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                "the API is off, because admin.token is not set",
            ));
        };
        // A route can name this port in more ways than a config check could know.
        if headers.get_all(VIA).iter().any(|via| via.as_bytes().ends_with(b" tidegate")) {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "the API is not served through the proxy",
            ));
        }
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
        // Comparing digests hides the token's length too.
        let right = given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"bearer ")
                && bool::from(Sha256::digest(token.trim_ascii())[..].ct_eq(&expected))
        });
        right.then_some(()).ok_or_else(|| {
            Problem::new(StatusCode::UNAUTHORIZED, "the admin token is missing or wrong")
        })
    }
}

fn refuse(problem: &Problem) -> Response<Full<Bytes>> {
    let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let mut response = reply(
        status,
        "application/problem+json",
        serde_json::to_string(problem).unwrap_or_default(),
    );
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
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
