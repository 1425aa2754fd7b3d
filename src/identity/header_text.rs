//! A caller's name as it is written in a header for the upstream.

use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, utf8_percent_encode};

/// With these, a name could end a quoted string, or pass for several values.
const ENCODED: &AsciiSet = &CONTROLS.add(b'%').add(b'"').add(b'\\').add(b',').add(b';');
/// Servers trim a value, and "acme " would pass for "acme".
const ENCODED_WITH_SPACE: &AsciiSet = &ENCODED.add(b' ');

pub fn header_text(name: &str) -> PercentEncode<'_> {
    utf8_percent_encode(name, if name.trim_ascii() == name { ENCODED } else { ENCODED_WITH_SPACE })
}
