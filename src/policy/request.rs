//! What the policy looks at: a borrowed view of a request.

use std::borrow::Cow;
use std::cell::OnceCell;

use http::header::COOKIE;
use http::{HeaderMap, Method};

use super::{Body, Path, cgi_equivalent, normal_host};

const OVERRIDE_HEADERS: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

/// The host and path are normalised only if something asks for them.
pub struct Request<'a> {
    pub method: &'a Method,
    pub headers: &'a HeaderMap,
    pub has_body: bool,
    pub body: Body<'a>,
    /// Names and values that come with a question to the decision service.
    attributes: &'a [(String, String)],
    authority: &'a str,
    sent_path: &'a str,
    pub(crate) query: &'a str,
    host: OnceCell<Cow<'a, str>>,
    path: OnceCell<Path<'a>>,
}

impl<'a> Request<'a> {
    /// `target` is the path and query as they were sent.
    pub fn new(
        method: &'a Method,
        authority: &'a str,
        target: &'a str,
        headers: &'a HeaderMap,
    ) -> Self {
        let (sent_path, query) = target.split_once('?').unwrap_or((target, ""));
        let (host, path) = (OnceCell::new(), OnceCell::new());
        let (has_body, body, attributes) = (false, Body::Unknown, &[][..]);
        Self {
            method,
            headers,
            has_body,
            body,
            attributes,
            authority,
            sent_path,
            query,
            host,
            path,
        }
    }

    pub fn with_has_body(self, has_body: bool) -> Self {
        Self { has_body, ..self }
    }

    pub fn with_body(self, body: Body<'a>) -> Self {
        Self { body, ..self }
    }

    pub fn with_attributes(self, attributes: &'a [(String, String)]) -> Self {
        Self { attributes, ..self }
    }

    pub fn attribute(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.attributes.iter().filter(move |(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub fn host(&self) -> &str {
        self.host.get_or_init(|| normal_host(self.authority))
    }

    pub fn path(&self) -> &Path<'a> {
        self.path.get_or_init(|| Path::new(self.sent_path))
    }

    /// The decoded values of a query parameter.
    pub fn query(&self, name: &str) -> impl Iterator<Item = Cow<'_, str>> {
        let pairs = form_urlencoded::parse(self.query.as_bytes());
        pairs.filter(move |(own, _)| own == name).map(|(_, value)| value)
    }

    /// The same as the most lenient backend finds them: as `NAME`, `name[]` or `[name]` too.
    pub fn query_in_any_spelling(&self, name: &str) -> impl Iterator<Item = Cow<'_, str>> {
        let is_alike = move |own: &str| {
            let is_index = |rest: &str| {
                rest.bytes().all(|byte| byte.is_ascii_digit() || b"[]".contains(&byte))
            };
            let bare = own.trim_start_matches([' ', '[']);
            let (bare, rest) = bare.split_once(['[', ']']).unwrap_or((bare, ""));
            cgi_equivalent(own, name) || (cgi_equivalent(bare, name) && is_index(rest))
        };
        let pairs = form_urlencoded::parse(self.query.as_bytes());
        pairs.filter(move |(own, _)| is_alike(own)).map(|(_, value)| value)
    }

    /// The methods that a POST asks to be taken for, as Rails, Laravel and others allow.
    pub fn method_overrides(&self) -> impl Iterator<Item = Vec<u8>> {
        let in_headers = self.headers.iter().filter(|(name, _)| {
            OVERRIDE_HEADERS.iter().any(|own| cgi_equivalent(name.as_str(), own))
        });
        let all = in_headers
            .map(|(_, method)| method.as_bytes().to_vec())
            .chain(self.query("_method").map(|method| method.as_bytes().to_vec()))
            .filter(|method| !method.is_empty());
        self.method.as_str().eq_ignore_ascii_case("POST").then_some(all).into_iter().flatten()
    }

    /// The values of a cookie, unquoted and decoded as most frameworks would.
    pub fn cookie(&self, name: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
        let fields = self.headers.get_all(COOKIE).into_iter();
        fields.flat_map(|field| field.as_bytes().split(|&byte| byte == b';')).filter_map(|pair| {
            let value = pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii_start();
            let value = value.strip_prefix(b"=")?.trim_ascii_start();
            let unquoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
            Some(percent_encoding::percent_decode(unquoted.unwrap_or(value)).into())
        })
    }
}
