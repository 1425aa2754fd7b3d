//! Reads the head of a response, and works out where its body ends (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use hyper::ext::ReasonPhrase;
use smallvec::SmallVec;

use super::body::Framing;
use super::fields::{MAX_FIELDS, Malformed, field};
use crate::proxy::head::{is_hop_by_hop, list};

pub struct Head {
    /// Without its hop-by-hop fields, unless it switches protocols.
    pub response: Response<()>,
    pub body: Framing,
    pub keep_alive: bool,
}

impl Head {
    /// `None` for an interim response, or a stray blank line.
    pub fn parse(section: &Bytes, request: &mut Parts) -> Result<Option<Self>, Malformed> {
        let mut room = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        let parser = httparse::ParserConfig::default();
        if parser.parse_response_with_uninit_headers(&mut parsed, section, &mut room)?.is_partial()
        {
            return Ok(None);
        }
        let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok());
        let status = status.ok_or(httparse::Error::Status)?;
        let switches = status == StatusCode::SWITCHING_PROTOCOLS;
        if status.is_informational() && !switches {
            return Ok(None);
        }

        let mut headers = std::mem::take(&mut request.headers);
        headers.clear();
        let mut hop = Hop::default();
        for parsed in &*parsed.headers {
            let (name, value) = field(parsed, section)?;
            if switches || hop.passes(&name, &value)? {
                headers.append(name, value);
            }
        }
        hop.settle(&mut headers);

        let is_http_11 = parsed.version == Some(1);
        let bodiless = switches
            || request.method == Method::HEAD
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let body = match (hop.chunked, hop.length) {
            (true, _) if !is_http_11 => return Err(Malformed("HTTP/1.0 has no chunked coding")),
            _ if bodiless => Framing::DONE,
            (true, _) => Framing::CHUNKED,
            (false, Some(length)) => Framing::Sized(length),
            (false, None) => Framing::UntilClosed,
        };
        // After two framings, the upstream may not agree with us on where the next response starts.
        let doubtful = hop.chunked && hop.length.is_some();
        let keep_alive = is_http_11 && !hop.close && !doubtful && body != Framing::UntilClosed;

        let mut response = Response::new(());
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        let reason = parsed.reason.filter(|&reason| Some(reason) != status.canonical_reason());
        if let Some(Ok(reason)) = reason.map(|reason| ReasonPhrase::try_from(reason.as_bytes())) {
            response.extensions_mut().insert(reason);
        }
        Ok(Some(Self { response, body, keep_alive }))
    }
}

/// A server that speaks something else may never send the blank line that ends a head.
pub fn check_beginning(input: &[u8]) -> Result<(), Malformed> {
    let agrees = input.trim_ascii_start().iter().zip(b"HTTP/1.").all(|(own, due)| own == due);
    if agrees { Ok(()) } else { Err(httparse::Error::Version.into()) }
}

/// What a head says about this connection alone.
#[derive(Default)]
struct Hop {
    close: bool,
    chunked: bool,
    length: Option<u64>,
    /// The length was given as a list, or more than once.
    repeated: bool,
    /// The fields that `Connection` names.
    named: SmallVec<[HeaderName; 1]>,
}

impl Hop {
    /// Takes note of a field, and returns whether it goes on to the client.
    fn passes(&mut self, name: &HeaderName, value: &HeaderValue) -> Result<bool, Malformed> {
        match *name {
            CONTENT_LENGTH => list(value).try_for_each(|length| self.note_length(length))?,
            CONNECTION => list(value).for_each(|option| self.note_option(option)),
            TRANSFER_ENCODING => {
                // Any other coding would be passed on unlabelled.
                if self.chunked || !value.as_bytes().eq_ignore_ascii_case(b"chunked") {
                    return Err(Malformed("it has a transfer coding other than chunked"));
                }
                self.chunked = true;
            }
            _ => {}
        }
        Ok(!is_hop_by_hop(name))
    }

    fn note_length(&mut self, text: &[u8]) -> Result<(), Malformed> {
        let digits = str::from_utf8(text).ok().filter(|text| !text.starts_with('+'));
        let length = digits.and_then(|digits| digits.parse().ok());
        if length.is_none() || self.length.is_some() && self.length != length {
            return Err(Malformed("its Content-Length is not valid"));
        }
        self.repeated = std::mem::replace(&mut self.length, length).is_some();
        Ok(())
    }

    fn note_option(&mut self, option: &[u8]) {
        if option.eq_ignore_ascii_case(b"close") {
            self.close = true;
        } else if !option.eq_ignore_ascii_case(b"keep-alive") {
            self.named.extend(HeaderName::from_bytes(option).ok());
        }
    }

    /// Leaves at most one length, and none that is untrue.
    fn settle(&self, headers: &mut HeaderMap) {
        match self.length {
            Some(_) if self.chunked => drop(headers.remove(CONTENT_LENGTH)),
            Some(length) if self.repeated => drop(headers.insert(CONTENT_LENGTH, length.into())),
            _ => {}
        }
        for name in &self.named {
            headers.remove(name);
        }
    }
}
