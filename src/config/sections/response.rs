//! `[response]`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use mime::Mime;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parse, Parsed, span, word};
use crate::limiter::{ResponseStyle, Template, Templates};
use crate::policy::Origins;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ResponseSection {
    /// A URL to put in refusals.
    documentation: Option<Parsed<Link>>,
    /// Which rate limit headers to send. Default: x-ratelimit.
    headers: Option<OneOrMany<Parsed<HeaderSet>>>,
    /// Up to this much is added to Retry-After. Default: 0s.
    retry_jitter: Option<Parsed<Jitter>>,
    /// A path at which callers can GET their own usage.
    usage_path: Option<Parsed<UsagePath>>,
    /// Jinja files for refusals, by media type.
    pub templates: TemplateFiles,
}

pub type TemplateFiles = BTreeMap<String, PathBuf>;

/// For the `templates` of the table at `at`.
pub fn templates(at: &KeyPath<'_>, files: &TemplateFiles) -> Result<Templates, Error> {
    let at = at.key("templates");
    let template = |(media_type, path): (&String, &PathBuf)| {
        let at = at.key(media_type);
        let parsed = media_type.parse::<Mime>().ok().filter(|_| !media_type.contains(['*', ';']));
        let parsed =
            parsed.ok_or_else(|| at.error("expected a media type such as \"text/html\""))?;
        let source = String::from_utf8(at.read(path)?)
            .map_err(|_| at.error("the file that is named here is not UTF-8"))?;
        Template::new(&parsed, source.trim_start_matches('\u{feff}'))
            .map_err(|why| at.error("this template is broken").help(why))
    };
    files.iter().map(template).collect::<Result<_, _>>().map(Templates)
}

struct UsagePath(String);

impl Parse for UsagePath {
    const EXPECTED: &'static str = "a path such as \"/rate_limit\"";

    fn parse(text: &str) -> Result<Self, String> {
        let is_path =
            text.starts_with('/') && text.parse::<Uri>().is_ok_and(|uri| uri.path() == text);
        is_path.then(|| Self(text.into())).ok_or_else(Self::unexpected)
    }
}

impl ResponseSection {
    pub fn has_usage_path(&self) -> bool {
        self.usage_path.is_some()
    }

    pub fn build(self, origins: Origins) -> ResponseStyle {
        let sets: Vec<_> =
            self.headers.map_or(vec![HeaderSet::XRateLimit], |sets| sets.values().collect());
        ResponseStyle {
            documentation: self.documentation.map(|Parsed(Link(url))| url),
            x_ratelimit: sets.contains(&HeaderSet::XRateLimit),
            ietf_10: sets.contains(&HeaderSet::Ietf10),
            retry_jitter: self.retry_jitter.map_or(Duration::ZERO, |Parsed(Jitter(span))| span),
            origins,
            usage_path: self.usage_path.map(|Parsed(UsagePath(path))| path),
        }
    }
}

/// Unlike other durations, it can be zero.
struct Jitter(Duration);

impl Parse for Jitter {
    const EXPECTED: &'static str = Duration::EXPECTED;

    fn parse(text: &str) -> Result<Self, String> {
        span(text).map(Self)
    }
}

struct Link(String);

impl Parse for Link {
    const EXPECTED: &'static str = "a URL such as \"https://docs.example.com/limits\"";

    fn parse(text: &str) -> Result<Self, String> {
        let valid = text.parse::<Uri>().is_ok_and(|uri| uri.path().starts_with('/'));
        valid.then(|| Self(text.into())).ok_or_else(Self::unexpected)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum HeaderSet {
    XRateLimit,
    Ietf10,
}

impl Parse for HeaderSet {
    const EXPECTED: &'static str = "\"x-ratelimit\" or \"ietf-10\"";

    fn parse(text: &str) -> Result<Self, String> {
        let sets = [("x-ratelimit", Self::XRateLimit), ("ietf-10", Self::Ietf10)];
        word(text, "set of headers", &sets)
    }
}
