//! Sends a request's body on its stream.

use std::future::poll_fn;

use bytes::Bytes;
use h2::{Reason, SendStream};
use http_body::Body;
use http_body_util::BodyExt;

use crate::proxy::MAX_BUFFERED_BYTES;
use crate::proxy::upstream::RequestBody;

pub struct Uploader {
    body: RequestBody,
    stream: SendStream<Bytes>,
    unsent: Bytes,
    /// All that has been read, while that is little enough to keep for another attempt.
    copy: Option<Vec<u8>>,
}

impl Uploader {
    pub fn new(body: RequestBody, stream: SendStream<Bytes>) -> Self {
        Self { body, stream, unsent: Bytes::new(), copy: Some(Vec::new()) }
    }

    /// The whole body again, if it has been kept.
    pub fn take_back(mut self) -> Option<RequestBody> {
        self.body.put_back(self.copy?);
        Some(self.body)
    }

    /// For once the response has begun.
    pub async fn finish(mut self) {
        self.copy = None;
        self.run().await;
    }

    /// A failure shows in the response. This future can be dropped and made anew at any time.
    pub async fn run(&mut self) {
        while let Ok(true) = self.send_some().await {}
    }

    /// Returns whether there is more.
    async fn send_some(&mut self) -> Result<bool, h2::Error> {
        if self.unsent.is_empty() {
            return self.read_frame().await;
        }
        self.stream.reserve_capacity(self.unsent.len());
        if self.stream.capacity() == 0 {
            return Ok(poll_fn(|cx| self.stream.poll_capacity(cx)).await.transpose()?.is_some());
        }
        let data = self.unsent.split_to(self.unsent.len().min(self.stream.capacity()));
        let is_last = self.unsent.is_empty() && self.body.is_end_stream();
        self.stream.send_data(data, is_last).map(|()| !is_last)
    }

    async fn read_frame(&mut self) -> Result<bool, h2::Error> {
        let frame = tokio::select! {
            biased;
            frame = self.body.frame() => frame,
            reset = poll_fn(|cx| self.stream.poll_reset(cx)) => return reset.map(|_| false),
        };
        match frame.map(|frame| frame.map(http_body::Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                self.copy.take_if(|copy| copy.len() + data.len() > MAX_BUFFERED_BYTES);
                self.copy.iter_mut().for_each(|copy| copy.extend_from_slice(&data));
                self.unsent = data;
                return Ok(true);
            }
            Some(Ok(Err(trailers))) => {
                self.copy = None;
                self.stream.send_trailers(trailers.into_trailers().unwrap_or_default())?;
            }
            Some(Err(_)) => self.stream.send_reset(Reason::CANCEL),
            None => self.stream.send_data(Bytes::new(), true)?,
        }
        Ok(false)
    }
}
