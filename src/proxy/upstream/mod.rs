//! Sends a request to the upstream, and brings back the head of its response.

mod download;
mod origin;
mod pool;

use std::io;
use std::sync::Arc;

use http::header::{CONNECTION, EXPECT, HOST, TE, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Request, Response, Version};
use http_body::Body;
use hyper::body::Incoming;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

pub use self::download::Download;
pub use self::origin::Origin;
use self::pool::{Lease, Pool};
use super::Timeouts;
use super::body::Content;
use super::head::{self, UnknownCoding};
use super::upload::{Phase, Progress, Upload};
use crate::clock;
use crate::telemetry::log::Throttle;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("cannot connect")]
    Connect(#[source] io::Error),
    #[error("no connection within the timeout")]
    ConnectTimeout,
    #[error("the exchange broke off")]
    Exchange(#[from] hyper::Error),
    #[error(transparent)]
    Coding(#[from] UnknownCoding),
    #[error("no response within the timeout")]
    ResponseTimeout,
    #[error("the client stopped sending its body")]
    UploadStalled,
    #[error("the client's body is malformed or incomplete")]
    UploadBroken,
}

pub struct Upstream {
    pool: Arc<Pool>,
    complaints: Throttle,
}

impl Upstream {
    pub fn new(origin: Origin, workers: usize) -> Self {
        Self { pool: Arc::new(Pool::new(origin, workers)), complaints: Throttle::new() }
    }

    pub async fn forward(
        &self,
        worker: usize,
        head: Parts,
        body: Incoming,
        timeouts: &Timeouts,
    ) -> Result<Response<Content>, Failure> {
        let request = self.outbound(head, Upload::new(body));
        let result = self.send(worker, request, timeouts).await;
        if let Err(failure) = &result
            && !matches!(failure, Failure::UploadStalled | Failure::UploadBroken)
            && self.complaints.allows(clock::now())
        {
            let error: &dyn std::error::Error = failure;
            warn!(upstream = %self.pool.origin, error, "a request to the upstream failed");
        }
        result
    }

    pub fn close_idle(&self) {
        self.pool.close_idle(Instant::now());
    }

    fn outbound(&self, mut head: Parts, upload: Upload) -> Request<Upload> {
        head.version = Version::HTTP_11;
        let headers = &mut head.headers;
        headers.entry(HOST).or_insert_with(|| self.pool.origin.authority());
        if headers.contains_key(TE) {
            headers.insert(CONNECTION, HeaderValue::from_static("te"));
        }
        if !upload.is_end_stream() {
            // We answer this ourselves, on first reading the body.
            headers.remove(EXPECT);
            // Left to itself, hyper would drop the body of a GET.
            if upload.size_hint().exact().is_none() {
                headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        Request::from_parts(head, upload)
    }

    async fn send(
        &self,
        worker: usize,
        mut request: Request<Upload>,
        timeouts: &Timeouts,
    ) -> Result<Response<Content>, Failure> {
        let progress = request.body().progress();
        let mut kept = self.pool.take_idle(worker);
        loop {
            let reused = kept.is_some();
            let mut lease = match kept.take() {
                Some(lease) => lease,
                // Boxed, so that the rare path does not swell every request's future.
                None => Box::pin(self.pool.connect(worker, timeouts.connect)).await?,
            };
            // The upstream may close a kept connection just as we use it.
            let spare = if reused { repeatable_copy(&request) } else { None };
            let mut error = tokio::select! {
                biased;
                result = lease.sender.try_send_request(request) => match result {
                    Ok(response) => return relay(response, lease, timeouts),
                    Err(error) => error,
                },
                failure = overdue(progress.as_deref(), timeouts) => return Err(failure),
            };
            let unsent = error.take_message().filter(|_| reused);
            let error = error.into_error();
            request = match unsent.or(spare.filter(|_| !error.is_parse())) {
                Some(request) => request,
                None if progress.is_some_and(|progress| progress.get().0 == Phase::Broken) => {
                    return Err(Failure::UploadBroken);
                }
                None => return Err(error.into()),
            };
        }
    }
}

/// A copy of the request, if sending it twice does no harm.
fn repeatable_copy(request: &Request<Upload>) -> Option<Request<Upload>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Upload::default());
        copy.method_mut().clone_from(request.method());
        copy.uri_mut().clone_from(request.uri());
        copy.headers_mut().clone_from(request.headers());
        copy
    })
}

fn relay(
    response: Response<Incoming>,
    lease: Lease,
    timeouts: &Timeouts,
) -> Result<Response<Content>, Failure> {
    let (mut head, body) = response.into_parts();
    head::accept_response(&mut head)?;
    Ok(Response::from_parts(head, Content::Relayed(Download::new(body, lease, timeouts))))
}

/// Returns when the wait for a response has gone on too long, saying whose fault that is.
async fn overdue(upload: Option<&Progress>, timeouts: &Timeouts) -> Failure {
    let sent = Instant::now();
    let mut now = sent;
    loop {
        let (phase, since) = upload.map_or((Phase::Done, sent), Progress::get);
        let (allowed, failure) = match phase {
            Phase::WaitingForClient => (timeouts.stall, Failure::UploadStalled),
            Phase::WaitingForUpstream => (timeouts.stall, Failure::ResponseTimeout),
            Phase::Done => (timeouts.response, Failure::ResponseTimeout),
            Phase::Broken => return Failure::UploadBroken,
        };
        let deadline = since.max(sent) + allowed;
        if deadline <= now {
            return failure;
        }
        // The upload may end meanwhile, and start a shorter wait.
        sleep_until(deadline.min(now + timeouts.response)).await;
        now = Instant::now();
    }
}
