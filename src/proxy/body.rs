//! The body of a response on its way to the client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use super::exchange::Exchange;
use super::upstream::{Download, Failure};

pub enum Content {
    Whole(Bytes),
    Relayed(Download),
}

pub struct ResponseBody {
    content: Content,
    exchange: Exchange,
    /// hyper has been given a frame and has not come back for the next.
    handed_over: bool,
}

impl ResponseBody {
    pub fn new(content: Content, exchange: Exchange) -> Self {
        Self { content, exchange, handed_over: false }
    }

    fn taken(&mut self) {
        if std::mem::take(&mut self.handed_over) {
            self.exchange.client.activity.frame_taken();
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        self.taken();
        let frame = match &mut self.content {
            Content::Whole(bytes) if bytes.is_empty() => None,
            Content::Whole(bytes) => Some(Ok(Frame::data(std::mem::take(bytes)))),
            Content::Relayed(download) => ready!(download.poll_frame(cx)),
        };
        if frame.is_some() && !self.is_end_stream() {
            self.handed_over = true;
            self.exchange.client.activity.frame_offered();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Whole(bytes) => bytes.is_empty(),
            Content::Relayed(download) => download.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Relayed(download) => download.size_hint(),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.taken();
    }
}
