//! A request on its way to an upstream, and what may be done if it does not get there.

use std::sync::Arc;

use http::header::{CONNECTION, EXPECT, HOST, TE, TRAILER, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;

use super::origin::Scheme;
use super::transport::Protocol;
use super::upload::{Phase, Progress, overdue};
use super::{Download, Failure, Lease, Origin, Upload};
use crate::proxy::reply::Content;
use crate::proxy::tunnel::Tunnel;
use crate::proxy::{Timeouts, head};

pub struct Outbound {
    /// `None` once it has been sent and must not be sent again.
    request: Option<Request<Upload>>,
    progress: Option<Arc<Progress>>,
    /// The client's end, if it asked for a WebSocket.
    websocket: Option<OnUpgrade>,
    grpc: bool,
    from_http2: bool,
}

impl Outbound {
    pub fn new(mut head: Parts, upload: Upload, websocket: Option<OnUpgrade>, grpc: bool) -> Self {
        if !upload.is_end_stream() {
            // We answer this ourselves, on first reading the body.
            head.headers.remove(EXPECT);
        }
        let (progress, from_http2) = (upload.progress(), head.version == Version::HTTP_2);
        Self {
            progress,
            from_http2,
            request: Some(Request::from_parts(head, upload)),
            websocket,
            grpc,
        }
    }

    pub(super) fn protocol(&self, origin: &Origin) -> Protocol {
        match origin.scheme() {
            Scheme::H2c if self.websocket.is_none() => Protocol::Http2,
            Scheme::Https if self.grpc => Protocol::Http2,
            _ => Protocol::Http1,
        }
    }

    pub(super) fn can_be_sent(&self) -> bool {
        self.request.is_some()
    }

    /// If this fails on a kept connection, the request stays for another try when that is safe:
    /// it never left, or it is idempotent and has no body.
    pub(super) async fn send(
        &mut self,
        mut lease: Lease,
        timeouts: &Timeouts,
    ) -> Result<Response<Content>, Failure> {
        let (sending, spare) = {
            let mut request = self.request.take().ok_or(Failure::BadRequest)?;
            let spare = if lease.reused { repeatable_copy(&request) } else { None };
            match lease.connection().protocol() {
                Protocol::Http1 => self.as_http1(&mut request)?,
                Protocol::Http2 => as_http2(&mut request, &lease.pool().target.origin)?,
            }
            (lease.connection().send(request), spare)
        };
        // A gRPC caller may keep its stream open with nothing to say.
        let patience = if self.grpc { timeouts.stream } else { timeouts.stall };
        let mut error = tokio::select! {
            biased;
            result = sending => match result {
                Ok(response) => return self.relay(response, lease, timeouts),
                Err(error) => error,
            },
            failure = overdue(self.progress.as_deref(), patience, timeouts) => return Err(failure),
        };
        let unsent = error.take_message().filter(|_| lease.reused);
        let error = error.into_error();
        self.request = unsent.or(spare.filter(|_| !error.is_parse()));
        match self.progress.as_deref().map(Progress::phase) {
            Some(Phase::Broken) => Err(Failure::BadRequest),
            _ => Err(error.into()),
        }
    }

    fn as_http1(&self, request: &mut Request<Upload>) -> Result<(), Failure> {
        // It has been prepared for HTTP/2 once, and came back unsent.
        if let Some(authority) = request.uri().authority() {
            let host = authority.as_str().parse().or(Err(Failure::BadRequest))?;
            request.headers_mut().insert(HOST, host);
            *request.uri_mut() = head::origin_form(request.uri()).ok_or(Failure::BadRequest)?;
        }
        *request.version_mut() = Version::HTTP_11;
        let chunked =
            request.body().size_hint().exact().is_none() && !request.body().is_end_stream();
        let headers = request.headers_mut();
        if self.websocket.is_some() {
            headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        } else if headers.contains_key(TE) {
            headers.insert(CONNECTION, HeaderValue::from_static("te"));
        }
        // Left to itself, hyper would drop the body of a GET.
        if chunked {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        Ok(())
    }

    fn relay(
        &mut self,
        mut response: Response<Incoming>,
        lease: Lease,
        timeouts: &Timeouts,
    ) -> Result<Response<Content>, Failure> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let agreed = head::has_token(response.headers(), &UPGRADE, "websocket");
            let client = self.websocket.take().filter(|_| agreed).ok_or(Failure::Upgrade)?;
            let tunnel = Tunnel { client, upstream: hyper::upgrade::on(&mut response), lease };
            return Ok(response.map(|_| Content::Tunnel(Box::new(tunnel))));
        }
        let (mut head, body) = response.into_parts();
        // hyper would go on in HTTP/1.0, in which it drops a request body of unknown length.
        let reusable = head.version != Version::HTTP_10;
        head::accept_response(&mut head)?;
        if self.grpc && !self.from_http2 && !body.is_end_stream() {
            // HTTP/1 passes on only the trailers that were announced.
            let names = "grpc-status, grpc-message, grpc-status-details-bin";
            head.headers.append(TRAILER, HeaderValue::from_static(names));
        }
        let download = Download::new(body, lease, reusable, self.progress.take(), timeouts);
        Ok(Response::from_parts(head, Content::Relayed(download)))
    }
}

fn as_http2(request: &mut Request<Upload>, origin: &Origin) -> Result<(), Failure> {
    let host = request.headers_mut().remove(HOST);
    let host = host.as_ref().and_then(|host| host.to_str().ok());
    let authority = host.or(request.uri().authority().map(http::uri::Authority::as_str));
    *request.uri_mut() = Uri::builder()
        .scheme(if origin.uses_tls() { "https" } else { "http" })
        .authority(authority.unwrap_or(origin.authority()))
        .path_and_query(request.uri().path_and_query().cloned().ok_or(Failure::BadRequest)?)
        .build()
        .or(Err(Failure::BadRequest))?;
    *request.version_mut() = Version::HTTP_2;
    Ok(())
}

fn repeatable_copy(request: &Request<Upload>) -> Option<Request<Upload>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Upload::default());
        copy.method_mut().clone_from(request.method());
        copy.uri_mut().clone_from(request.uri());
        copy.headers_mut().clone_from(request.headers());
        copy
    })
}
