//! A client's body: the part that has been buffered for the limits, and the part still to come.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use crate::proxy::MAX_BUFFERED_BYTES;

#[derive(Default)]
pub struct Upload {
    buffered: Bytes,
    /// `None` once it has ended.
    pub incoming: Option<Incoming>,
    /// The trailers of a body that has been buffered to its end.
    pub trailers: Option<Box<HeaderMap>>,
}

impl Upload {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming: Some(incoming), ..Self::default() }
    }

    /// `read` is all that has been taken from this body.
    pub fn put_back(&mut self, read: Bytes) {
        self.buffered = if self.buffered.is_empty() {
            read
        } else {
            [read, self.buffered.clone()].concat().into()
        };
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !self.buffered.is_empty() {
            // A connection copies each frame into a buffer that it keeps.
            let length = self.buffered.len().min(MAX_BUFFERED_BYTES);
            return Poll::Ready(Some(Ok(Frame::data(self.buffered.split_to(length)))));
        }
        match &mut self.incoming {
            Some(incoming) => Pin::new(incoming).poll_frame(cx),
            None => {
                Poll::Ready(self.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.buffered.is_empty()
            && self.trailers.is_none()
            && self.incoming.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let to_come = self.incoming.as_ref().map_or(Some(0), |rest| rest.size_hint().exact());
        // HTTP/1 can send trailers only after a body of unknown length.
        let length = to_come.filter(|_| self.trailers.is_none());
        length
            .map_or(SizeHint::new(), |rest| SizeHint::with_exact(self.buffered.len() as u64 + rest))
    }
}
