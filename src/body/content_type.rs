//! The `Content-Type` of a body, or of a part of one.

use mime::Mime;

use super::BodyError;

/// ASCII means the same in each of these, and any other byte has to be UTF-8.
const CHARSETS: [&str; 5] = ["utf-8", "utf8", "us-ascii", "iso-8859-1", "windows-1252"];

pub fn parse_type(value: &[u8]) -> Option<Mime> {
    str::from_utf8(value).ok()?.parse().ok()
}

pub fn check_charset(declared: &Mime) -> Result<(), BodyError> {
    let is_known = |name: &str| CHARSETS.iter().any(|known| known.eq_ignore_ascii_case(name));
    // Django also reads `charset*`.
    let mut charsets = declared.params().filter(|(name, _)| name.as_str().starts_with("charset"));
    if charsets.all(|(_, charset)| is_known(charset.as_str())) {
        return Ok(());
    }
    Err(BodyError::UnsupportedCharset)
}
