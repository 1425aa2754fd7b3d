//! Follows one call to a model, from its request to the end of its response.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, StatusCode};
use http_body::Frame;

use super::Timeouts;
use super::upstream::{Truncated, UpstreamBody};
use crate::llm::{ModelCall, ResponseReader, Tokens};

type NextFrame = Option<Result<Frame<Bytes>, Truncated>>;

pub struct TokenMeter {
    pub call: ModelCall,
    stage: Stage,
    reader: ResponseReader,
    /// Waits behind the end of an event that was held.
    trailers: Option<Frame<Bytes>>,
    has_ended: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Unsent,
    Sent,
    Answered(StatusCode),
}

/// What a call comes to.
#[derive(Clone, Copy)]
pub enum Outcome {
    Free,
    Used(Tokens, Source),
    /// The work may be going on unseen.
    KeepsReservation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Stated,
    /// The client has left, or the response has broken off, before the final usage.
    Interrupted,
    /// A whole and successful response has stated no usage.
    Missing,
}

impl TokenMeter {
    pub fn new(call: ModelCall, hides_usage: bool) -> Self {
        let reader = ResponseReader::new(hides_usage);
        Self { call, stage: Stage::Unsent, reader, trailers: None, has_ended: false }
    }

    /// Whether the client gets less than the upstream sends.
    pub fn hides_usage(&self) -> bool {
        self.reader.hides_usage
    }

    pub fn on_sent(&mut self) {
        self.stage = Stage::Sent;
    }

    pub fn on_head(&mut self, status: StatusCode, headers: &mut HeaderMap) {
        let is_compressed = headers.get(CONTENT_ENCODING).is_some_and(|own| own != "identity");
        self.reader.hides_usage &= status.is_success() && !is_compressed;
        if self.reader.hides_usage {
            headers.remove(CONTENT_LENGTH);
        }
        // An upstream that compresses although it was asked not to may be hiding any amount.
        if !(status.is_success() && is_compressed) {
            self.stage = Stage::Answered(status);
        }
    }

    /// The next frame for the client.
    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut UpstreamBody,
        timeouts: &Timeouts,
    ) -> Poll<NextFrame> {
        while !self.has_ended {
            // If the body breaks off, an unfinished event is of no use to the client.
            let frame = ready!(body.poll_frame(cx, timeouts)).transpose()?;
            let mut passed = Bytes::new();
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => passed = self.reader.read(data),
                Some(Err(trailers)) => self.trailers = Some(trailers),
                None => {}
            }
            self.has_ended = body.is_end_stream();
            if !passed.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(passed))));
            }
        }
        let held = self.reader.is_holding().then(|| Frame::data(self.reader.finish()));
        Poll::Ready(held.or_else(|| self.trailers.take()).map(Ok))
    }

    /// Whether the client has had all that it will get.
    pub fn is_drained(&self) -> bool {
        self.has_ended && !self.reader.is_holding() && self.trailers.is_none()
    }

    pub fn outcome(&self) -> Outcome {
        let tokens = self.reader.tokens(self.call.estimate.input);
        let status = match self.stage {
            Stage::Unsent => return Outcome::Free,
            Stage::Sent => return Outcome::KeepsReservation,
            Stage::Answered(status) => status,
        };
        let has_usage = self.reader.has_usage();
        // A batch that has just been accepted states a usage of zero.
        let is_deferred = self.call.is_deferred || status == StatusCode::ACCEPTED;
        if status.is_success() && is_deferred && (!has_usage || tokens == Tokens::default()) {
            return Outcome::KeepsReservation;
        }
        match (has_usage, self.has_ended) {
            (false, _) if !status.is_success() => Outcome::Free,
            (false, true) => Outcome::Used(tokens, Source::Missing),
            _ if self.reader.has_final_usage() => Outcome::Used(tokens, Source::Stated),
            _ => Outcome::Used(tokens, Source::Interrupted),
        }
    }
}
