//! How a body is to be read, by its head and its first bytes.

use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};

use super::content_type::{check_charset, parse_type};
use super::{BodyError, FieldName, Fields, form, json, multipart};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// What the head declares.
#[derive(Debug)]
pub enum Format {
    Json,
    /// Rack reads a body with no declared type as a form too.
    Form,
    Multipart {
        boundary: String,
    },
    /// Such a body is read only if it is JSON.
    Other,
}

impl Format {
    pub fn of(headers: &HeaderMap) -> Result<Self, BodyError> {
        let mut encodings = headers.get_all(CONTENT_ENCODING).into_iter();
        if encodings.any(|encoding| !encoding.as_bytes().eq_ignore_ascii_case(b"identity")) {
            return Err(BodyError::UnsupportedEncoding);
        }
        let mut types = headers.get_all(CONTENT_TYPE).into_iter().filter(|own| !own.is_empty());
        let Some(declared) = types.next() else { return Ok(Self::Form) };
        let parsed = parse_type(declared.as_bytes()).filter(|_| types.next().is_none());
        let declared = parsed.ok_or(BodyError::InvalidContentType)?;
        check_charset(&declared)?;

        Ok(match (declared.type_(), declared.subtype(), declared.suffix()) {
            (_, mime::JSON, _) | (_, _, Some(mime::JSON)) => Self::Json,
            (mime::APPLICATION, mime::WWW_FORM_URLENCODED, _) => Self::Form,
            (mime::MULTIPART, mime::FORM_DATA, _) => {
                Self::Multipart { boundary: multipart::boundary(&declared)? }
            }
            // Rack reads these as forms, and other backends do not.
            (mime::MULTIPART, ..) => return Err(BodyError::UnsupportedType),
            _ => Self::Other,
        })
    }

    /// Finds `names` in the body and in the query.
    pub fn read(&self, body: &[u8], query: &str, names: &[FieldName]) -> Result<Fields, BodyError> {
        let mut fields = Fields::new(names);
        if !body.is_empty() {
            self.read_body(body, &mut fields)?;
        }
        form::read(query.as_bytes(), false, &mut fields)?;
        Ok(fields)
    }

    fn read_body(&self, body: &[u8], fields: &mut Fields) -> Result<(), BodyError> {
        // Many backends parse JSON whatever the declared type. Ruby's parser skips a leading
        // comment, and Python's detects UTF-16 and UTF-32.
        let text = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii_start();
        if matches!(body, [0 | 0xfe | 0xff, ..] | [_, 0, ..]) {
            return Err(BodyError::UnsupportedCharset);
        }
        let is_declared_json = matches!(self, Self::Json);
        let is_json = is_declared_json || matches!(text, [b'{' | b'[' | b'/', ..]);
        if is_json {
            json::read(text, is_declared_json, fields)?;
        }

        match self {
            Self::Form => form::read(body, !is_json, fields),
            Self::Multipart { boundary } => multipart::read(body, boundary, fields),
            Self::Json | Self::Other if is_json => Ok(()),
            Self::Json | Self::Other => Err(BodyError::UnsupportedType),
        }
    }
}
