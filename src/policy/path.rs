//! A request path, and every way in which a backend might read it.
//!
//! Backends disagree. nginx takes `%2F` for a slash and Express does not; Tomcat drops
//! `;parameters`; some resolve `..` and some route on it. No single normal form is safe against
//! them all, so an unusual path has several readings. A plain one is its own, at no cost.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use smallvec::{SmallVec, smallvec};

#[derive(Debug)]
pub struct Path<'a> {
    sent: &'a str,
    readings: SmallVec<[Cow<'a, str>; 1]>,
}

/// How far percent-encoding is undone before the path is cut into segments.
#[derive(Clone, Copy)]
enum Decoding {
    Twice,
    Once,
    /// Only within segments, so an encoded slash separates nothing.
    AfterSplitting,
}

#[derive(Clone, Copy, PartialEq)]
enum Dots {
    /// `/a//../b` is `/b`.
    AfterMergingSlashes,
    /// `/a//../b` is `/a/b`.
    BeforeMergingSlashes,
    Kept,
}

impl<'a> Path<'a> {
    pub fn new(sent: &'a str) -> Self {
        let unusual = |byte: u8| !byte.is_ascii_graphic() || b"%;\\".contains(&byte);
        let odd_segment = |segment: &str| segment.is_empty() || segment.ends_with('.');
        let trimmed = sent.strip_suffix('/').unwrap_or(sent);
        let plain = sent.starts_with('/')
            && !sent.bytes().any(unusual)
            && !trimmed.split('/').skip(1).any(odd_segment);
        let readings = if !plain {
            readings(sent)
        } else if trimmed.bytes().any(|byte| byte.is_ascii_uppercase()) {
            smallvec![trimmed.to_ascii_lowercase().into()]
        } else {
            smallvec![trimmed.into()]
        };
        Self { sent, readings }
    }

    pub fn sent(&self) -> &'a str {
        self.sent
    }

    /// The distinct readings, the most thoroughly normalised first. Each is decoded, in lower
    /// case, and has no empty segment: the root is the empty string.
    pub fn readings(&self) -> impl Iterator<Item = &str> {
        self.readings.iter().map(|reading| &**reading)
    }
}

fn readings<'a>(sent: &str) -> SmallVec<[Cow<'a, str>; 1]> {
    let once = decode(sent);
    let twice = decode(&once);
    // Only the differences that this path can bring out are tried.
    let decodings = [
        (twice != once).then_some(Decoding::Twice),
        Some(Decoding::Once),
        (separators(&twice) != sent.matches('/').count() || twice.contains(';'))
            .then_some(Decoding::AfterSplitting),
    ];
    let trims: &[bool] = if twice.split(['/', '\\']).any(|segment| trim(segment) != segment) {
        &[true, false]
    } else {
        &[false]
    };
    let dots: &[Dots] = if twice.split(['/', '\\']).any(|segment| segment.starts_with('.')) {
        &[Dots::AfterMergingSlashes, Dots::BeforeMergingSlashes, Dots::Kept]
    } else {
        &[Dots::Kept]
    };

    let mut readings = SmallVec::new();
    for decoding in decodings.into_iter().flatten() {
        for &trimmed in trims {
            let trim = |segment| if trimmed { trim(segment) } else { segment };
            let segments: Vec<Cow<'_, str>> = match decoding {
                Decoding::Twice => twice.split(['/', '\\']).map(trim).map(Cow::from).collect(),
                Decoding::Once => once.split(['/', '\\']).map(trim).map(Cow::from).collect(),
                Decoding::AfterSplitting => sent.split('/').map(trim).map(decode_segment).collect(),
            };
            for &dots in dots {
                let reading = Cow::Owned(join(&segments, dots));
                if !readings.contains(&reading) {
                    readings.push(reading);
                }
            }
        }
    }
    readings
}

fn decode(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}

fn decode_segment(segment: &str) -> Cow<'_, str> {
    decode(segment).replace('/', "%2f").into()
}

fn separators(path: &str) -> usize {
    path.matches(['/', '\\']).count()
}

/// Drops what some servers ignore at the end of a segment: `;parameters`, dots and blanks.
fn trim(segment: &str) -> &str {
    match segment.split_once(';').map_or(segment, |(name, _)| name) {
        dots @ ("." | "..") => dots,
        name => name.trim_end_matches(|c: char| c == '.' || c.is_whitespace() || c.is_control()),
    }
}

fn join(segments: &[Cow<'_, str>], dots: Dots) -> String {
    let mut kept = Vec::with_capacity(segments.len());
    for segment in segments {
        match &**segment {
            "" if dots != Dots::BeforeMergingSlashes => {}
            "." if dots != Dots::Kept => {}
            ".." if dots != Dots::Kept => drop(kept.pop()),
            segment => kept.push(segment),
        }
    }
    let kept = kept.into_iter().filter(|segment| !segment.is_empty());
    kept.flat_map(|segment| ["/", segment]).collect::<String>().to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str) -> Vec<String> {
        Path::new(path).readings().map(String::from).collect()
    }

    #[test]
    fn spellings_that_every_backend_agrees_on_have_one_reading() {
        for path in ["/login", "/login/", "//login//", "/LOGIN", "/%6Cogin", "/%4c%4Fgin"] {
            assert_eq!(read(path), ["/login"], "{path}");
        }
        assert_eq!(read("/"), [""]);
        assert_eq!(read("/CAF%C3%89"), ["/café"]);
    }

    #[test]
    fn spellings_that_backends_differ_on_have_each_reading() {
        assert_eq!(read("/a%2Fb"), ["/a/b", "/a%2fb"]);
        assert_eq!(read("/a\\b"), ["/a/b", "/a\\b"]);
        assert_eq!(read("/a;v=1/b"), ["/a/b", "/a;v=1/b"]);
        assert_eq!(read("/a//../b"), ["/b", "/a/b", "/a/../b"]);
        assert_eq!(read("/a/..;/b"), ["/b", "/a/../b", "/a/..;/b"]);
        assert_eq!(read("/%2561"), ["/a", "/%61"]);
        assert_eq!(read("/a."), ["/a", "/a."]);
        assert_eq!(read("/../../a"), ["/a", "/../../a"]);
    }
}
