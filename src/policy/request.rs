//! What the policy looks at: a borrowed view of a request.

use std::borrow::Cow;
use std::cell::OnceCell;

use http::header::COOKIE;
use http::{HeaderMap, Method};

use super::{Path, normal_host};

/// The host and path are normalised only if something asks for them.
pub struct Request<'a> {
    pub method: &'a Method,
    pub headers: &'a HeaderMap,
    pub has_body: bool,
    authority: &'a str,
    sent_path: &'a str,
    query: &'a str,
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
        Self { method, headers, has_body: false, authority, sent_path, query, host, path }
    }

    pub fn with_body(self, has_body: bool) -> Self {
        Self { has_body, ..self }
    }

    pub fn host(&self) -> &str {
        self.host.get_or_init(|| normal_host(self.authority))
    }

    pub fn path(&self) -> &Path<'a> {
        self.path.get_or_init(|| Path::new(self.sent_path))
    }

    /// The decoded values of a query parameter.
    pub fn query(&self, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
        let pairs = form_urlencoded::parse(self.query.as_bytes());
        pairs.filter(move |(own, _)| own == name).map(|(_, value)| value)
    }

    /// The values of a cookie, unquoted and decoded as most frameworks would.
    pub fn cookie(&self, name: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let fields = self.headers.get_all(COOKIE).into_iter();
        fields.flat_map(|field| field.as_bytes().split(|&byte| byte == b';')).filter_map(|pair| {
            let value = pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii_start();
            let value = value.strip_prefix(b"=")?.trim_ascii_start();
            let unquoted = value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
            Some(percent_encoding::percent_decode(unquoted.unwrap_or(value)).into())
        })
    }
}
