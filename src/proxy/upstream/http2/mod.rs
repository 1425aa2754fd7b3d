//! One request on an HTTP/2 connection to an upstream, which `connection.rs` shares between many.

mod connection;
mod upload;

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream};
use http::header::{CONTENT_LENGTH, HOST};
use http::{Request, Response, Uri, Version};
use http_body::{Frame, SizeHint};
use tokio_util::task::AbortOnDropHandle;

pub use self::connection::Http2Connection;
use self::upload::Uploader;
use super::{RequestParts, UpstreamError};
use crate::proxy::{head, validate};

/// Dropping this resets the stream, unless it has ended.
pub struct Http2 {
    pub connection: Arc<Http2Connection>,
    /// What is left of the response's body.
    body: Option<RecvStream>,
    bytes_left: Option<u64>,
    /// The upstream has answered, and may yet want the rest of the request.
    uploading: Option<AbortOnDropHandle<()>>,
}

impl Http2 {
    pub fn on(connection: Arc<Http2Connection>) -> Self {
        Self { connection, body: None, bytes_left: None, uploading: None }
    }

    /// If the upstream has certainly not processed the request, its body is put back.
    pub async fn send(
        &mut self,
        message: &mut RequestParts<'_>,
    ) -> Result<Response<()>, UpstreamError> {
        let (request, mut sender) = (self.request(message)?, self.connection.sender());
        poll_fn(|cx| sender.poll_ready(cx)).await.or(Err(UpstreamError::Unsent))?;
        let sent = sender.send_request(request, message.upload.is_empty());
        let (mut response, stream) = sent.or(Err(UpstreamError::Unsent))?;

        let mut is_uploading = !message.upload.is_empty();
        let mut uploader = Uploader::new(std::mem::take(&mut message.upload), stream);
        let response = loop {
            tokio::select! {
                biased;
                response = &mut response => break response,
                () = uploader.run(), if is_uploading => is_uploading = false,
            }
        };
        let (mut head, body) = match response {
            Ok(response) => response.into_parts(),
            Err(error) => {
                let body = is_unprocessed(&error).then(|| uploader.take_back()).flatten();
                message.upload = body.ok_or(UpstreamError::broke_off(error))?;
                return Err(UpstreamError::Unsent);
            }
        };
        if is_uploading {
            self.uploading = Some(AbortOnDropHandle::new(tokio::spawn(uploader.finish())));
        }

        validate::accept_response(&mut head);
        self.bytes_left =
            head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        self.body = Some(body).filter(|body| !body.is_end_stream());
        Ok(Response::from_parts(head, ()))
    }

    fn request(&self, message: &RequestParts<'_>) -> Result<Request<()>, UpstreamError> {
        let (mut request, mut host) = (Request::new(()), Vec::new());
        message.for_each_field(|name, value| {
            if name == HOST {
                host = value.concat();
            } else if let Ok(value) = value.concat().try_into() {
                request.headers_mut().append(name, value);
            }
        });
        let uri = Uri::builder().scheme(self.connection.scheme).authority(host);
        let uri = uri.path_and_query(head::target(message.head)).build();
        *request.uri_mut() = uri.or(Err(UpstreamError::BadRequest))?;
        *request.version_mut() = Version::HTTP_2;
        request.method_mut().clone_from(&message.head.method);
        Ok(request)
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, UpstreamError>> {
        let Some(body) = &mut self.body else { return Poll::Ready(Ok(None)) };
        let failure = |error: h2::Error| match error.is_reset() {
            true => UpstreamError::Reset(error),
            false => UpstreamError::broke_off(error),
        };
        if let Some(data) = ready!(body.poll_data(cx)).transpose().map_err(failure)? {
            // This fails only on a stream that has closed, and needs no more window.
            let _ = body.flow_control().release_capacity(data.len());
            self.bytes_left = self.bytes_left.map(|left| left.saturating_sub(data.len() as u64));
            return Poll::Ready(Ok(Some(Frame::data(data))));
        }
        Poll::Ready(Ok(ready!(body.poll_trailers(cx)).map_err(failure)?.map(Frame::trailers)))
    }

    pub fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(RecvStream::is_end_stream)
    }

    pub fn size_hint(&self) -> SizeHint {
        let left = if self.body.is_some() { self.bytes_left } else { Some(0) };
        left.map(SizeHint::with_exact).unwrap_or_default()
    }

    pub fn is_uploading(&self) -> bool {
        self.uploading.as_ref().is_some_and(|task| !task.is_finished())
    }

    pub async fn uploaded(&mut self) {
        if let Some(task) = self.uploading.take() {
            let _ = task.await;
        }
    }
}

/// RFC 9113, section 8.7. A GOAWAY fails only the streams beyond its last one.
fn is_unprocessed(error: &h2::Error) -> bool {
    let reason = if error.is_go_away() { Reason::NO_ERROR } else { Reason::REFUSED_STREAM };
    error.is_remote() && error.reason() == Some(reason)
}
