//! Patterns over paths: `/channels/{id}`, or a regular expression.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::path_regex::PathRegex;
use super::{MatchMode, Path};

/// What a client has to encode in a path, besides everything outside ASCII.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(Clone, Debug)]
pub struct PathPattern {
    text: String,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    /// These segments and anything below them.
    Prefix(Vec<Segment>),
    Regex(Arc<PathRegex>),
}

#[derive(Clone, Debug)]
enum Segment {
    Literal { as_sent: String, normal: String },
    Capture(String),
}

impl PathPattern {
    pub fn prefix(text: &str) -> Result<Self, &'static str> {
        if !text.starts_with('/') {
            return Err("a path starts with `/`");
        }
        if text.contains('*') {
            return Err("a path already covers everything below it, so drop the `*`; \
                        `{name}` stands for one segment");
        }
        if text.contains(['?', '#']) {
            return Err("a path has no query string; match on that with `query`");
        }
        let segments = text.split('/').filter(|segment| !segment.is_empty()).map(Segment::parse);
        Ok(Self { text: text.into(), kind: Kind::Prefix(segments.collect::<Result<_, _>>()?) })
    }

    pub fn regex(text: &str) -> Result<Self, regex::Error> {
        Ok(Self { text: text.into(), kind: Kind::Regex(Arc::new(PathRegex::new(text)?)) })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Orders patterns that match the same path: more segments, then more literal ones.
    pub fn specificity(&self) -> (usize, usize) {
        let Kind::Prefix(segments) = &self.kind else { return (0, 0) };
        let literal = |segment: &&Segment| matches!(segment, Segment::Literal { .. });
        (segments.len(), segments.iter().filter(literal).count())
    }

    pub fn matches(&self, path: &Path<'_>, mode: MatchMode) -> bool {
        let mut readings = path.readings().map(|reading| self.matches_reading(reading));
        match mode {
            MatchMode::AnyVariant => {
                self.matches(path, MatchMode::AnyVariantWithoutSuffix)
                    || path.readings().any(|reading| self.matches_with_suffix(reading))
            }
            MatchMode::AnyVariantWithoutSuffix => {
                readings.any(|hit| hit) || self.matches_as_sent(path.sent())
            }
            MatchMode::AllVariants => self.matches_as_sent(path.sent()) && readings.all(|hit| hit),
        }
    }

    /// By the most thoroughly normalised reading alone, for when there can be only one answer.
    pub fn matches_normalised(&self, path: &Path<'_>) -> bool {
        path.readings().next().is_some_and(|reading| self.matches_reading(reading))
    }

    /// The same for any two patterns that match the same paths.
    pub fn shape(&self) -> String {
        let Kind::Prefix(segments) = &self.kind else { return self.text.clone() };
        let shape = |segment: &Segment| match segment {
            Segment::Literal { normal, .. } => format!("/{normal}"),
            Segment::Capture(_) => "/{}".into(),
        };
        segments.iter().map(shape).collect()
    }

    /// The position of each fixed segment, with its spellings as sent and as normalised.
    pub(super) fn literals(&self) -> impl Iterator<Item = (usize, [&str; 2])> {
        let segments = if let Kind::Prefix(segments) = &self.kind { &**segments } else { &[] };
        segments.iter().enumerate().filter_map(|(position, segment)| match segment {
            Segment::Literal { as_sent, normal } => Some((position, [&**as_sent, &**normal])),
            Segment::Capture(_) => None,
        })
    }

    /// For a regular expression: a path that matches has in it one text from each of these lists.
    pub(super) fn required_texts(&self) -> &[Vec<String>] {
        if let Kind::Regex(regex) = &self.kind { &regex.required } else { &[] }
    }

    pub fn captures(&self, name: &str) -> bool {
        match &self.kind {
            Kind::Prefix(segments) => segments.iter().any(|segment| segment.captures(name)),
            Kind::Regex(regex) => regex.group_names.iter().any(|own| own == name),
        }
    }

    /// What `name` stands for in a reading that matches.
    pub fn capture<'a>(&self, name: &str, reading: &'a str) -> Option<Cow<'a, str>> {
        match &self.kind {
            Kind::Prefix(segments) => {
                let position = segments.iter().position(|segment| segment.captures(name))?;
                reading.split('/').nth(position + 1).map(Cow::from)
            }
            Kind::Regex(regex) => {
                let folded = regex.folded()?;
                let capture = |text: &str| Some(folded.captures(text)?.name(name)?.as_str().into());
                capture(reading).or_else(|| capture(&format!("{reading}/"))).map(Cow::Owned)
            }
        }
    }

    pub(super) fn matches_reading(&self, reading: &str) -> bool {
        match &self.kind {
            Kind::Prefix(segments) => starts_with(reading, segments, |_, normal| normal),
            // A reading has lost its trailing slash, which the expression may ask for.
            Kind::Regex(regex) => regex.folded().is_some_and(|folded| {
                folded.is_match(reading) || folded.is_match(&format!("{reading}/"))
            }),
        }
    }

    /// Rails and others serve `/login.json` with the action of `/login`. A regular expression says
    /// for itself what it wants of suffixes.
    pub(super) fn matches_with_suffix(&self, reading: &str) -> bool {
        let Kind::Prefix(segments) = &self.kind else { return false };
        let Some((Segment::Literal { normal, .. }, before)) = segments.split_last() else {
            return false;
        };
        let last = reading.splitn(segments.len() + 1, '/').nth(segments.len());
        let suffix = last.and_then(|last| last.strip_prefix(normal.as_str()));
        suffix.is_some_and(|suffix| suffix.starts_with('.') && !suffix.contains('/'))
            && starts_with(reading, before, |_, normal| normal)
    }

    fn matches_as_sent(&self, sent: &str) -> bool {
        match &self.kind {
            Kind::Prefix(segments) => starts_with(sent, segments, |as_sent, _| as_sent),
            Kind::Regex(regex) => regex.exact().is_some_and(|exact| exact.is_match(sent)),
        }
    }
}

fn starts_with(
    path: &str,
    segments: &[Segment],
    spelling: impl for<'s> Fn(&'s str, &'s str) -> &'s str,
) -> bool {
    let mut actual = path.split('/').skip(1);
    segments.iter().all(|segment| match (segment, actual.next()) {
        (Segment::Literal { as_sent, normal }, Some(text)) => text == spelling(as_sent, normal),
        (Segment::Capture(_), Some(text)) => !text.is_empty(),
        (_, None) => false,
    })
}

impl Segment {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let is_name = |name: &&str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        let braced = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if let Some(name) = braced.filter(is_name) {
            return Ok(Self::Capture(name.into()));
        }
        if text.contains(['{', '}']) || text.starts_with(':') {
            return Err("a capture is a whole segment, written `{name}`; `path_regex` does more");
        }
        if text == "." || text == ".." {
            return Err("write the path without `.` or `..`");
        }
        let decoded = percent_encoding::percent_decode_str(text).decode_utf8_lossy();
        Ok(Self::Literal {
            as_sent: utf8_percent_encode(text, ENCODED).to_string(),
            normal: decoded.to_lowercase().replace('/', "%2f"),
        })
    }

    fn captures(&self, name: &str) -> bool {
        matches!(self, Self::Capture(own) if own == name)
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Prefix(_) => write!(f, "under {}", self.text),
            Kind::Regex(_) => write!(f, "matching {}", self.text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_plain_spelling_loosens_while_any_spelling_tightens() {
        let patterns =
            [PathPattern::prefix("/api/Up").unwrap(), PathPattern::regex("^/api/Up(/|$)").unwrap()];
        for (path, tightens, loosens) in [
            ("/api/Up", true, true),
            ("/api/Up/deep", true, true),
            ("/api/up", true, false),
            ("/api/%55p", true, false),
            ("/api//Up", true, false),
            ("/api/Up/../orders", true, false),
            ("/api/Up/%2e%2e/orders", true, false),
            ("/api/Up/..;/orders", true, false),
            ("/api/Up/..%2Forders", true, false),
            ("/orders/../api/Up", true, false),
            ("/api/Upper", false, false),
            ("/api", false, false),
        ] {
            for pattern in &patterns {
                let holds = |mode| pattern.matches(&Path::new(path), mode);
                let found = (holds(MatchMode::AnyVariant), holds(MatchMode::AllVariants));
                assert_eq!(found, (tightens, loosens), "{path} {pattern}");
            }
        }
    }

    #[test]
    fn an_encoded_slash_does_not_push_a_request_out_of_its_pattern() {
        let pattern = PathPattern::prefix("/c/{id}/m").unwrap();
        assert!(pattern.matches(&Path::new("/c/a%2Fb/M"), MatchMode::AnyVariant));
    }
}
