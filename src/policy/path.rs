//! A request path, and every way in which a backend might read it.
//!
//! Backends disagree. nginx takes `%2F` for a slash and Express does not; Tomcat drops
//! `;parameters`; some resolve `..` and some route on it. No single normal form is safe against
//! them all, so an unusual path has several readings. A plain one is its own, at no cost.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use smallvec::{SmallVec, smallvec};

/// The most that a path's length times the number of its readings may be.
const MAX_READ: usize = 64 * 1024;

#[derive(Debug)]
pub struct Path<'a> {
    sent: &'a str,
    readings: SmallVec<[Cow<'a, str>; 1]>,
}

impl<'a> Path<'a> {
    pub fn new(sent: &'a str) -> Self {
        let trimmed = sent.strip_suffix('/').unwrap_or(sent);
        let readings = if !is_plain(sent) {
            stages(sent).last().into_iter().flatten().map(Cow::Owned).collect()
        } else if trimmed.bytes().any(|byte| byte.is_ascii_uppercase()) {
            smallvec![trimmed.to_ascii_lowercase().into()]
        } else {
            smallvec![trimmed.into()]
        };
        Self { sent, readings }
    }

    /// Whether its readings come to so much that anyone could wear a worker out with them.
    pub fn is_too_ambiguous(sent: &str) -> bool {
        let most_readings: usize = FORKS.iter().map(|steps| steps.len()).product();
        let is_too_much = |paths: Vec<String>| paths.len() * sent.len() > MAX_READ;
        most_readings * sent.len() > MAX_READ && !is_plain(sent) && stages(sent).any(is_too_much)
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

fn is_plain(sent: &str) -> bool {
    let unusual = |byte: u8| !byte.is_ascii_graphic() || b"%;\\".contains(&byte);
    sent.starts_with('/')
        && !sent.bytes().any(unusual)
        && !(sent.contains("//") || sent.contains("./") || sent.ends_with('.'))
}

type Step = fn(&str) -> String;

/// The points on which backends differ, in the order in which they come up. For each, the ways in
/// which it is handled, the most thorough first. On the last, we take them all to agree.
const FORKS: [&[Step]; 6] = [
    &[|path| decode(&decode(path)), decode, decode_within_segments],
    &[|path| path.replace('\\', "/"), str::to_owned],
    &[drop_parameters, str::to_owned],
    &[|path| resolve_dots(&merge_slashes(path)), resolve_dots, str::to_owned],
    &[drop_padding, str::to_owned],
    &[|path| merge_slashes(path).to_lowercase()],
];

/// The distinct paths that there are after each fork.
fn stages(sent: &str) -> impl Iterator<Item = Vec<String>> {
    FORKS.into_iter().scan(vec![sent.to_owned()], |paths, steps| {
        // Most forks make no difference to a given path, so the list stays short.
        let mut distinct = Vec::new();
        for path in paths.iter().flat_map(|path| steps.iter().map(|step| step(path))) {
            if !distinct.contains(&path) {
                distinct.push(path);
            }
        }
        paths.clone_from(&distinct);
        Some(distinct)
    })
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

fn decode_within_segments(path: &str) -> String {
    decode(&path.replace("%2f", "%252f").replace("%2F", "%252f"))
}

fn drop_parameters(path: &str) -> String {
    let mut pieces = path.split(';');
    let first = pieces.next();
    first.into_iter().chain(pieces.filter_map(|piece| Some(&piece[piece.find('/')?..]))).collect()
}

/// Windows ignores dots and blanks at the end of a name.
fn drop_padding(path: &str) -> String {
    let mut trimmed = String::with_capacity(path.len() + 1);
    for segment in segments(path) {
        trimmed += match segment {
            "." | ".." => segment,
            _ => {
                segment.trim_end_matches(|c: char| c == '.' || c.is_whitespace() || c.is_control())
            }
        };
        trimmed.push('/');
    }
    trimmed.pop();
    trimmed
}

fn merge_slashes(path: &str) -> String {
    if path.starts_with('/') && !path.contains("//") {
        return path.strip_suffix('/').unwrap_or(path).into();
    }
    segments(path)
        .filter(|segment| !segment.is_empty())
        .flat_map(|segment| ["/", segment])
        .collect()
}

fn resolve_dots(path: &str) -> String {
    if !(path.contains("./") || path.ends_with('.')) {
        return path.into();
    }
    let mut kept = Vec::new();
    for segment in segments(path) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.join("/")
}

/// Splitting at a `char` would set up a search for each segment, however short.
fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split(['/'])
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
    fn only_a_path_that_is_both_long_and_odd_in_several_ways_is_too_ambiguous() {
        let odd = "/%2541%2f;a\\b./../c//./d%2F..%5c;x/e.%20/";
        for (start, length, too_ambiguous) in
            [(odd, 900, false), (odd, 4000, true), ("/a%2Fb;c/", 8192, false), ("/", 8192, false)]
        {
            let path = format!("{start:a<length$}");
            assert_eq!(Path::is_too_ambiguous(&path), too_ambiguous, "{start} {length}");
        }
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
