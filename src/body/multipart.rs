//! Multipart forms, as browsers and HTTP libraries write them. Anything odder is refused.
//!
//! The multipart crates keep one of a part's repeated headers and pass over stray delimiters.
//! Backends differ on just those, so here `memchr` finds the parts and `httparse` reads their heads.

use std::sync::LazyLock;

use httparse::{EMPTY_HEADER, Header, Status};
use memchr::memmem;
use mime::Mime;
use percent_encoding::percent_decode;
use regex::bytes::Regex;

use super::content_type::{check_charset, parse_type};
use super::form::MAX_FIELDS;
use super::{BodyError, Fields};

const MAX_PART_HEADERS: usize = 8;
const MAX_PART_HEAD_BYTES: usize = 8 * 1024;

/// The first or second group is the name. The third is there for a file.
static DISPOSITION: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let name = r#"name=(?:"([^"\\=;]*)"|([\w.\[\]-]+))"#;
    let file = r#"; *filename\*?=(?:"(?:[^";]|\\")*(?:;(?:[^";=]|\\")*)*"|[^"\\; ]+)"#;
    Regex::new(&format!("(?i-u)^form-data; *{name}((?:{file})+)? *$")).ok()
});

/// Another parameter, or an odd character, could show a backend another boundary.
pub fn boundary(declared: &Mime) -> Result<String, BodyError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"'()+_-./:?*".contains(&byte);
    let mut parameters = declared.params().filter(|(name, _)| *name != mime::CHARSET);
    match (parameters.next(), parameters.next()) {
        (Some((mime::BOUNDARY, boundary)), None) if boundary.as_str().bytes().all(is_plain) => {
            Ok(boundary.as_str().into())
        }
        _ => Err(BodyError::InvalidMultipart("the Content-Type needs one plain boundary")),
    }
}

pub fn read(body: &[u8], boundary: &str, fields: &mut Fields) -> Result<(), BodyError> {
    let invalid = BodyError::InvalidMultipart;
    let delimiter = format!("--{boundary}");
    let finder = memmem::Finder::new(&delimiter);
    let first = body.trim_ascii_start().strip_prefix(delimiter.as_bytes());
    let mut rest = first.ok_or(invalid("it must start with its boundary"))?;

    for _ in 0..=MAX_FIELDS {
        if rest.trim_ascii_end() == b"--" {
            return Ok(());
        }
        let end = finder.find(rest).ok_or(invalid("it must end with its closing boundary"))?;
        let part = rest[..end].strip_prefix(b"\r\n").and_then(|part| part.strip_suffix(b"\r\n"));
        read_part(part.ok_or(invalid("each boundary must be on a line of its own"))?, fields)?;
        rest = &rest[end + delimiter.len()..];
    }
    Err(BodyError::TooManyFields)
}

fn read_part(part: &[u8], fields: &mut Fields) -> Result<(), BodyError> {
    let invalid = BodyError::InvalidMultipart;
    let mut headers = [EMPTY_HEADER; MAX_PART_HEADERS];
    let head = &part[..part.len().min(MAX_PART_HEAD_BYTES)];
    let (length, headers) = match httparse::parse_headers(head, &mut headers) {
        // httparse also takes a bare LF for the end of a line.
        Ok(Status::Complete(parsed)) if head[..parsed.0].ends_with(b"\r\n\r\n") => parsed,
        _ => return Err(invalid("the head of a part is malformed")),
    };

    let is_disposition = |header: &&Header<'_>| is_named(header, "content-disposition");
    let mut dispositions = headers.iter().filter(is_disposition);
    let disposition = dispositions.next().filter(|_| dispositions.next().is_none());
    let groups = disposition.and_then(|own| DISPOSITION.as_ref()?.captures(own.value));
    let groups = groups.ok_or(invalid("each part needs one plain Content-Disposition"))?;
    let is_file = groups.get(3).is_some();
    for header in headers.iter().filter(|header| !is_disposition(header)) {
        check_header(header, is_file)?;
    }

    let name = groups.get(1).or(groups.get(2)).map_or(&[][..], |name| name.as_bytes());
    let value = (!is_file).then(|| &part[length..]);
    // Only some backends decode a name.
    fields.add_from_form(&percent_decode(name).decode_utf8_lossy(), value, !name.contains(&b'%'));
    Ok(())
}

fn check_header(header: &Header<'_>, is_file: bool) -> Result<(), BodyError> {
    let invalid = BodyError::InvalidMultipart;
    // Rack looks for this word anywhere in the head.
    let line = [header.name.as_bytes(), header.value].concat().to_ascii_lowercase();
    if memmem::find(&line, b"content-disposition").is_some() {
        return Err(invalid("each part needs one plain Content-Disposition"));
    }
    if is_file {
        return Ok(());
    }

    if is_named(header, "content-type") {
        check_charset(&parse_type(header.value).ok_or(invalid("a part's type is malformed"))?)?;
    }
    let is_unencoded = matches!(&*header.value.to_ascii_lowercase(), b"7bit" | b"8bit" | b"binary");
    if is_named(header, "content-transfer-encoding") && !is_unencoded {
        return Err(invalid("a field must not have a Content-Transfer-Encoding"));
    }
    Ok(())
}

fn is_named(header: &Header<'_>, name: &str) -> bool {
    header.name.eq_ignore_ascii_case(name)
}
