//! An HTTP/1.1 connection to an upstream, driven by the task of the request that is using it.
//!
//! hyper's client needs a task of its own, with channels to it and a copy of each request that may
//! have to be sent again. That costs more than all of the limiting does. httparse still does the
//! parsing; the framing is here, and refuses whatever could be read in two ways.

mod body;
mod header_block;
mod hop_by_hop;
mod request;
mod response;

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use http::Response;
use http::request::Parts;
use http_body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::coop;
use tokio_util::io::poll_read_buf;
use tokio_util::task::AbortOnDropHandle;

use self::body::{Framing, Step};
use self::header_block::HeaderBlockScanner;
pub use self::header_block::Malformed;
use self::request::{UploadError, WriteHalf, Writer};
use self::response::Head;
use super::{RequestBody, RequestParts, UpstreamError};
use crate::proxy::{MAX_BUFFERED_BYTES, MAX_HEAD_BYTES};

const MIN_READ: usize = 4 * 1024;
const MIN_SPARE: usize = 512;

pub type ReadHalf = Box<dyn AsyncRead + Send + Unpin>;

pub struct Http1 {
    reader: ReadHalf,
    input: BytesMut,
    /// Doubles while reads fill it.
    read_size: usize,
    output: Output,
    /// What is left of the response's body.
    body: Framing,
    keep_alive: bool,
}

enum Output {
    Idle(Writer),
    /// The upstream has answered, and may yet want the rest of the request.
    Uploading(AbortOnDropHandle<Result<Writer, UploadError>>),
    Lost,
}

impl Http1 {
    pub fn new(reader: ReadHalf, writer: WriteHalf) -> Self {
        Self {
            reader,
            input: BytesMut::new(),
            read_size: MIN_READ,
            output: Output::Idle(Writer::new(writer)),
            body: Framing::DONE,
            keep_alive: true,
        }
    }

    /// Once a response has begun to make sense, it takes over the memory of the request's fields.
    pub async fn send(
        &mut self,
        message: &mut RequestParts<'_>,
    ) -> Result<Response<()>, UpstreamError> {
        let Output::Idle(writer) = &mut self.output else { return Err(UpstreamError::Unsent) };
        writer.begin(message);
        let RequestParts { head, upload, .. } = message;
        if upload.is_empty() {
            writer.flush().await.map_err(UpstreamError::broke_off)?;
            return self.receive(head).await;
        }
        // Boxed, so that a request without a body does not carry the room for this.
        Box::pin(self.send_body(head, std::mem::take(upload))).await
    }

    async fn send_body(
        &mut self,
        head: &mut Parts,
        body: RequestBody,
    ) -> Result<Response<()>, UpstreamError> {
        let Output::Idle(writer) = std::mem::replace(&mut self.output, Output::Lost) else {
            return Err(UpstreamError::Unsent);
        };
        let mut uploading = Box::pin(writer.upload(body, request::announced_trailers(head)));
        let mut uploaded = None;
        let response = {
            let mut receiving = pin!(self.receive(head));
            loop {
                tokio::select! {
                    biased;
                    result = &mut uploading, if uploaded.is_none() => match result {
                        Err(UploadError::ByClient) => return Err(UpstreamError::BadRequest),
                        // An upstream may answer early, with 413 say, and close. We hear it out.
                        result => uploaded = Some(result),
                    },
                    response = &mut receiving => break response?,
                }
            }
        };
        self.output = match uploaded {
            Some(result) => result.map_or(Output::Lost, Output::Idle),
            None => Output::Uploading(AbortOnDropHandle::new(tokio::spawn(uploading))),
        };
        Ok(response)
    }

    /// Reads the head of the response to `request`.
    pub async fn receive(&mut self, request: &mut Parts) -> Result<Response<()>, UpstreamError> {
        // Interim responses count towards the bound, or they could go on for ever.
        let mut section = HeaderBlockScanner::within(MAX_HEAD_BYTES);
        self.read_size = MIN_READ;
        loop {
            if poll_fn(|cx| self.poll_fill(cx)).await.map_err(UpstreamError::broke_off)? == 0 {
                return Err(UpstreamError::broke_off(io::Error::from(
                    io::ErrorKind::UnexpectedEof,
                )));
            }
            while let Some(bytes) = section.take(&mut self.input)? {
                if let Some(Head { response, body, keep_alive }) = Head::parse(&bytes, request)? {
                    self.body = body;
                    self.keep_alive = keep_alive;
                    return Ok(response);
                }
            }
            response::check_beginning(&self.input)?;
        }
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, UpstreamError>> {
        if let Poll::Ready(Err(UploadError::ByClient)) = self.poll_upload(cx) {
            return Poll::Ready(Err(UpstreamError::BadRequest));
        }
        loop {
            match self.body.step(&mut self.input)? {
                Step::Frame(frame) => return Poll::Ready(Ok(Some(frame))),
                Step::End => return Poll::Ready(Ok(None)),
                Step::NeedMore => {}
            }
            if ready!(self.poll_fill(cx)).map_err(UpstreamError::broke_off)? == 0 {
                self.body.closed().map_err(UpstreamError::broke_off)?;
            }
        }
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        // Frames that wait for a slow client keep their buffer alive, so what is left of one is used.
        let spare = self.input.capacity() - self.input.len();
        if !self.input.try_reclaim(self.read_size) && spare < MIN_SPARE {
            self.input.reserve(self.read_size);
        }
        let read = ready!(poll_read_buf(Pin::new(&mut self.reader), cx, &mut self.input))?;
        if read >= self.read_size {
            self.read_size = (self.read_size * 2).min(MAX_BUFFERED_BYTES);
        }
        Poll::Ready(Ok(read))
    }

    pub fn is_end_stream(&self) -> bool {
        self.body.remaining() == Some(0)
    }

    pub fn size_hint(&self) -> SizeHint {
        self.body.remaining().map(SizeHint::with_exact).unwrap_or_default()
    }

    pub fn is_uploading(&self) -> bool {
        matches!(self.output, Output::Uploading(_))
    }

    /// After the response: returns when the upload is over, or the upstream has closed.
    pub async fn uploaded(&mut self) {
        poll_fn(|cx| {
            if self.poll_upload(cx).is_pending() {
                let _closed = ready!(self.poll_fill(cx));
                self.output = Output::Lost;
            }
            Poll::Ready(())
        })
        .await;
    }

    fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), UploadError>> {
        let Output::Uploading(task) = &mut self.output else { return Poll::Ready(Ok(())) };
        let result = ready!(task.poll_unpin(cx)).unwrap_or(Err(UploadError::ByUpstream));
        self.output = Output::Lost;
        Poll::Ready(result.map(|writer| self.output = Output::Idle(writer)))
    }

    /// Whether both messages ended cleanly, with nothing after them.
    pub fn can_be_kept(&self) -> bool {
        self.keep_alive && self.input.is_empty() && matches!(self.output, Output::Idle(_))
    }

    /// An idle connection that has anything to say has closed, or is out of step. This makes no
    /// system call unless the event loop has seen something arrive.
    pub fn is_ready(&mut self) -> bool {
        coop::unconstrained(self.reader.read(&mut [0])).now_or_never().is_none()
    }

    /// The two directions of a connection that has switched protocols.
    pub fn upgraded(&mut self) -> Option<(impl AsyncRead + Unpin, &mut WriteHalf)> {
        let Output::Idle(writer) = &mut self.output else { return None };
        let early = io::Cursor::new(self.input.split());
        Some((AsyncReadExt::chain(early, &mut self.reader), writer.half()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex, sink};

    use super::*;

    #[tokio::test]
    async fn tiny_chunks_that_wait_for_a_slow_client_share_a_buffer() {
        const CHUNK: &[u8] = b"1\r\nx\r\n";
        let (mut upstream, reader) = duplex(MIN_READ);
        let mut connection = Http1::new(Box::new(reader), Box::new(sink()));
        connection.body = Framing::CHUNKED;

        let mut waiting = Vec::new();
        for _ in 0..500 {
            upstream.write_all(CHUNK).await.unwrap();
            let frame = poll_fn(|cx| connection.poll_frame(cx)).await.unwrap().unwrap();
            waiting.push(frame.into_data().unwrap());
        }
        let addresses = waiting.iter().map(|data| data.as_ptr().addr());
        assert!(addresses.clone().max().unwrap() - addresses.min().unwrap() < MIN_READ);
    }
}
