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

impl<'a> Path<'a> {
    pub fn new(sent: &'a str) -> Self {
        let unusual = |byte: u8| !byte.is_ascii_graphic() || b"%;\\".contains(&byte);
        let odd_segment = |segment: &str| segment.is_empty() || segment.ends_with('.');
        let trimmed = sent.strip_suffix('/').unwrap_or(sent);
        let plain = sent.starts_with('/')
            && !sent.bytes().any(unusual)
            && !trimmed.split('/').skip(1).any(odd_segment);
        let readings = if !plain {
            readings(sent).into_iter().map(Cow::Owned).collect()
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

type Step = fn(&str) -> String;

/// The points on which backends differ, in the order in which they come up. For each, the ways in
/// which it is handled, the most thorough first.
const FORKS: [&[Step]; 5] = [
    &[|path| decode(&decode(path)), decode, decode_within_segments],
    &[|path| path.replace('\\', "/"), str::to_owned],
    &[|path| each_segment(path, drop_parameters), str::to_owned],
    &[|path| resolve_dots(&merge_slashes(path)), resolve_dots, str::to_owned],
    &[|path| each_segment(path, drop_padding), str::to_owned],
];

fn readings(sent: &str) -> Vec<String> {
    let finish: &[Step] = &[|path| merge_slashes(path).to_lowercase()];
    FORKS.into_iter().chain([finish]).fold(vec![sent.to_owned()], |paths, steps| {
        // Most forks make no difference to a given path, so the list stays short.
        let mut distinct = Vec::new();
        for path in paths.iter().flat_map(|path| steps.iter().map(|step| step(path))) {
            if !distinct.contains(&path) {
                distinct.push(path);
            }
        }
        distinct
    })
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

fn decode_within_segments(path: &str) -> String {
    path.split('/').map(|segment| decode(segment).replace('/', "%2f")).collect::<Vec<_>>().join("/")
}

fn each_segment(path: &str, change: fn(&str) -> &str) -> String {
    path.split('/').map(change).collect::<Vec<_>>().join("/")
}

fn drop_parameters(segment: &str) -> &str {
    segment.split_once(';').map_or(segment, |(name, _)| name)
}

/// Windows ignores dots and blanks at the end of a name.
fn drop_padding(segment: &str) -> &str {
    match segment {
        "." | ".." => segment,
        _ => segment.trim_end_matches(|c: char| c == '.' || c.is_whitespace() || c.is_control()),
    }
}

fn merge_slashes(path: &str) -> String {
    path.split('/')
        .filter(|segment| !segment.is_empty())
        .flat_map(|segment| ["/", segment])
        .collect()
}

fn resolve_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.join("/")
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
        assert!(read("/a%5cb/..%2flogin").contains(&"/login".into()));
        assert_eq!(read("/a."), ["/a", "/a."]);
        assert_eq!(read("/../../a"), ["/a", "/../../a"]);
    }
}
