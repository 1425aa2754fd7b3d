//! Reads the head of a response, and works out where its body ends (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, UPGRADE};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use hyper::ext::ReasonPhrase;

use super::body::Framing;
use super::header_block::{MAX_FIELDS, Malformed, field};
use super::hop_by_hop::{Coding, HopHeaders, Length};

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
        let (mut hop, mut required_upgrade) = (HopHeaders::default(), None);
        for parsed in &*parsed.headers {
            let (name, value) = field(parsed, section)?;
            if switches || hop.passes(&name, &value) {
                headers.append(name, value);
            } else if status == StatusCode::UPGRADE_REQUIRED && name == UPGRADE {
                required_upgrade = Some(value);
            }
        }
        hop.tidy(&mut headers);
        // A 426 has to say what it requires, and a 204 must not have a length (RFC 9110).
        if let Some(protocols) = required_upgrade {
            headers.insert(UPGRADE, protocols);
            headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        } else if status == StatusCode::NO_CONTENT {
            headers.remove(CONTENT_LENGTH);
        }

        let is_http_11 = parsed.version == Some(1);
        let bodiless = switches
            || request.method == Method::HEAD
            || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let body = match (hop.coding, hop.length) {
            _ if bodiless => Framing::DONE,
            (Coding::Chunked, _) if is_http_11 => Framing::CHUNKED,
            // Any other coding would be passed on unlabelled.
            (Coding::Chunked | Coding::Other, _) => {
                return Err(Malformed("its transfer coding is not HTTP/1.1's chunked"));
            }
            (Coding::None, Length::Once(length) | Length::Repeated(length)) => {
                Framing::Sized(length)
            }
            (Coding::None, Length::Invalid) => return Err(Malformed("its length is not valid")),
            (Coding::None, Length::None) => Framing::UntilClosed,
        };
        let keep_alive =
            is_http_11 && !hop.close && !hop.is_ambiguous() && body != Framing::UntilClosed;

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
