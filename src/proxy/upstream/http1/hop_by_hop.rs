//! What a response's head says about this connection alone.

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::proxy::head::{is_hop_by_hop, list};

#[derive(Default)]
pub struct HopHeaders {
    pub close: bool,
    pub coding: Coding,
    pub length: Length,
    /// The fields that `Connection` names.
    named: SmallVec<[HeaderName; 1]>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Coding {
    #[default]
    None,
    Chunked,
    Other,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Length {
    #[default]
    None,
    Once(u64),
    /// As a list, or on several lines, that agree.
    Repeated(u64),
    Invalid,
}

impl HopHeaders {
    /// Takes note of a field, and returns whether it goes on to the client.
    pub fn passes(&mut self, name: &HeaderName, value: &HeaderValue) -> bool {
        match *name {
            CONTENT_LENGTH => list(value).for_each(|length| self.note_length(length)),
            CONNECTION => list(value).for_each(|option| self.note_option(option)),
            TRANSFER_ENCODING => {
                let chunked = value.as_bytes().eq_ignore_ascii_case(b"chunked");
                let alone = self.coding == Coding::None;
                self.coding = if chunked && alone { Coding::Chunked } else { Coding::Other };
            }
            _ => {}
        }
        !is_hop_by_hop(name)
    }

    fn note_length(&mut self, text: &[u8]) {
        let digits = str::from_utf8(text).ok().filter(|text| !text.starts_with('+'));
        self.length = match (self.length, digits.and_then(|digits| digits.parse().ok())) {
            (Length::None, Some(length)) => Length::Once(length),
            (Length::Once(earlier) | Length::Repeated(earlier), Some(length))
                if earlier == length =>
            {
                Length::Repeated(length)
            }
            _ => Length::Invalid,
        };
    }

    fn note_option(&mut self, option: &[u8]) {
        if option.eq_ignore_ascii_case(b"close") {
            self.close = true;
        } else if !option.eq_ignore_ascii_case(b"keep-alive") {
            self.named.extend(HeaderName::from_bytes(option).ok());
        }
    }

    /// Whether the upstream may not agree with us on where its next response starts.
    pub fn is_ambiguous(&self) -> bool {
        self.length == Length::Invalid || self.length != Length::None && self.coding != Coding::None
    }

    /// Leaves at most one length, and none that is untrue.
    pub fn tidy(&self, headers: &mut HeaderMap) {
        if self.is_ambiguous() {
            headers.remove(CONTENT_LENGTH);
        } else if let Length::Repeated(length) = self.length {
            headers.insert(CONTENT_LENGTH, length.into());
        }
        for name in &self.named {
            headers.remove(name);
        }
    }
}
