//! Takes off what a container runtime, Compose or syslog has put around a line.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Compose with `--timestamps`, sent to syslog, has this many.
const MAX_LAYERS: usize = 3;

/// What stands before the line. `TIME` is one in RFC 3339.
const PREFIXES: [(&str, &str); 7] = [
    ("a CRI log", r"TIME std(out|err) [FP] "),
    ("syslog", r"(<[0-9]+>)?[A-Z][a-z]{2} +[0-9]+ [0-9:.]{8,} ([^ ]+ )??[^ :]+: "),
    ("syslog", r"<[0-9]+>1 ([^ ]+ ){5}(-|(\[.*?\])+) \u{feff}?"),
    ("syslog", r"TIME [^ ]+ [^ :]+: "),
    ("a log with timestamps", r"TIME "),
    ("Compose's log", r"(\x1b\[[0-9;]*m)?[A-Za-z0-9_.-]+ +\| ?(\x1b\[0m)?"),
    ("kubectl's log", r"\[pod/[^ ]+\] "),
];

#[derive(Deserialize)]
struct DockerLine {
    log: String,
    #[serde(rename = "stream")]
    _stream: IgnoredAny,
}

pub struct Unwrapper {
    /// Most lines have no prefix, and this says so in one step.
    any: RegexSet,
    each: Vec<Regex>,
}

impl Unwrapper {
    /// One serves every file.
    pub fn shared() -> Result<&'static Self, regex::Error> {
        static SHARED: LazyLock<Result<Unwrapper, regex::Error>> = LazyLock::new(Unwrapper::new);
        SHARED.as_ref().map_err(Clone::clone)
    }

    fn new() -> Result<Self, regex::Error> {
        let time = "[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.Z+-]+";
        let patterns = PREFIXES.map(|(_, prefix)| format!("^{}", prefix.replace("TIME", time)));
        let each = patterns.iter().map(|pattern| Regex::new(pattern)).collect::<Result<_, _>>()?;
        Ok(Self { any: RegexSet::new(&patterns)?, each })
    }

    /// The line as its server wrote it, and the name of the outermost wrapping.
    pub fn inner<'a>(&self, line: &'a str) -> (Cow<'a, str>, Option<&'static str>) {
        let (mut line, mut outermost) = (Cow::Borrowed(line), None);
        for _ in 0..MAX_LAYERS {
            let Some((name, inner)) = self.one_layer(&line) else { break };
            (line, outermost) = (inner.into(), outermost.or(Some(name)));
        }
        (line, outermost)
    }

    fn one_layer(&self, line: &str) -> Option<(&'static str, String)> {
        if line.starts_with('{') {
            let is_likely = line.contains(r#""log""#);
            let docker: DockerLine = serde_json::from_str(is_likely.then_some(line)?).ok()?;
            return Some(("Docker's json-file log", docker.log.trim_ascii().into()));
        }
        if !self.any.is_match(line) {
            return None;
        }
        PREFIXES.iter().zip(&self.each).find_map(|((name, _), prefix)| {
            Some((*name, line[prefix.find(line)?.end()..].trim_ascii().into()))
        })
    }
}
