//! Writes a request. Its framing is always our own, whatever its fields say.

use std::io::{self, Write};

use futures_util::FutureExt;
use http::HeaderName;
use http::header::{CONTENT_LENGTH, TE, TRAILER, TRANSFER_ENCODING, UPGRADE};
use http::request::Parts;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::proxy::head;
use crate::proxy::upstream::{RequestBody, RequestParts};

pub type WriteHalf = Box<dyn AsyncWrite + Send + Unpin>;

pub struct Writer {
    half: WriteHalf,
    buffer: Vec<u8>,
    /// How much of the body is still due, or `None` if it is chunked.
    due: Option<u64>,
}

/// Why an upload did not finish.
pub enum UploadError {
    ByClient,
    ByUpstream,
}

impl From<io::Error> for UploadError {
    fn from(_: io::Error) -> Self {
        Self::ByUpstream
    }
}

impl Writer {
    pub fn new(half: WriteHalf) -> Self {
        Self { half, buffer: Vec::new(), due: Some(0) }
    }

    pub fn half(&mut self) -> &mut WriteHalf {
        &mut self.half
    }

    /// Buffers the head.
    pub fn begin(&mut self, message: &RequestParts<'_>) {
        let RequestParts { head, upload, .. } = message;
        self.due = upload.size_hint().exact();
        self.put([head.method.as_str(), " ", head::target(head), " HTTP/1.1\r\n"]);
        let (mut states_length, mut hop_option) = (!upload.is_empty(), None);
        message.for_each_field(|name, value| {
            match *name {
                CONTENT_LENGTH | TRANSFER_ENCODING => {
                    states_length = true;
                    return;
                }
                UPGRADE => hop_option = Some("upgrade"),
                TE => hop_option = hop_option.or(Some("te")),
                _ => {}
            }
            self.put_field(name, value);
        });
        if let Some(option) = hop_option {
            self.put(["connection: ", option, "\r\n"]);
        }
        match self.due {
            None => self.put(["transfer-encoding: chunked\r\n"]),
            Some(length) if states_length => {
                self.put(["content-length: ", &length.to_string(), "\r\n"])
            }
            Some(_) => {}
        }
        self.put(["\r\n"]);
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.half.write_all(&self.buffer).await?;
        self.buffer.clear();
        self.half.flush().await
    }

    /// Sends the head and the body, with those of its trailers that are `announced`.
    pub async fn upload(
        mut self,
        mut body: RequestBody,
        announced: Vec<HeaderName>,
    ) -> Result<Self, UploadError> {
        // A small body has usually come with its head, and can leave with it.
        let mut next = match body.frame().now_or_never() {
            Some(first) => first,
            None => {
                self.flush().await?;
                body.frame().await
            }
        };
        let trailers = loop {
            let Some(frame) = next else { break None };
            match frame.or(Err(UploadError::ByClient))?.into_data() {
                Ok(data) => self.put_data(&data)?,
                Err(frame) => break frame.into_trailers().ok(),
            }
            self.flush().await?;
            if self.due == Some(0) {
                return Ok(self);
            }
            next = body.frame().await;
        };
        if self.due.is_some_and(|due| due > 0) {
            return Err(UploadError::ByClient);
        }
        if self.due.is_none() {
            self.put(["0\r\n"]);
            for (name, value) in trailers.iter().flatten() {
                if announced.contains(name) {
                    self.put_field(name, &[value.as_bytes()]);
                }
            }
            self.put(["\r\n"]);
        }
        self.flush().await?;
        Ok(self)
    }

    fn put_data(&mut self, data: &[u8]) -> Result<(), UploadError> {
        match &mut self.due {
            Some(due) => {
                *due = due.checked_sub(data.len() as u64).ok_or(UploadError::ByClient)?;
                self.buffer.extend_from_slice(data);
            }
            // An empty chunk would end the body.
            None if data.is_empty() => {}
            None => {
                write!(self.buffer, "{:X}\r\n", data.len())?;
                self.put([data, b"\r\n"]);
            }
        }
        Ok(())
    }

    fn put_field(&mut self, name: &HeaderName, value: &[&[u8]]) {
        self.put([name.as_str(), ": "]);
        value.iter().for_each(|piece| self.put([piece]));
        self.put(["\r\n"]);
    }

    #[inline]
    fn put<const N: usize>(&mut self, parts: [&(impl AsRef<[u8]> + ?Sized); N]) {
        for part in parts {
            self.buffer.extend_from_slice(part.as_ref());
        }
    }
}

pub fn announced_trailers(head: &Parts) -> Vec<HeaderName> {
    let names = head.headers.get_all(TRAILER).into_iter().flat_map(head::list);
    let names = names.filter_map(|name| HeaderName::from_bytes(name).ok());
    names.take(super::header_block::MAX_FIELDS).collect()
}
