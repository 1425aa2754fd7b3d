//! CORS preflights. A browser cannot show the page a refused one, so they get a limit of their own.

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, AUTHORIZATION, COOKIE, ORIGIN};
use http::{HeaderName, HeaderValue, Method};

use super::{Caller, Limit, Request, in_any_spelling};

/// Web origins such as `https://app.example.com`, in lower case as browsers send them.
#[derive(Clone, Debug, Default)]
pub struct Origins(pub Vec<String>);

impl Origins {
    pub fn contains(&self, origin: &HeaderValue) -> bool {
        self.0.iter().any(|own| own == origin)
    }
}

#[derive(Debug)]
pub struct Preflights {
    pub origins: Origins,
    pub api_key_headers: Vec<HeaderName>,
    pub limit: Limit,
}

impl Preflights {
    /// A true preflight has no body and no credentials, so it cannot do an ordinary request's work.
    pub fn include(&self, request: &Request<'_>, caller: &Caller) -> bool {
        let headers = request.headers;
        let usual = [AUTHORIZATION, COOKIE];
        let mut credentials = usual.iter().chain(&self.api_key_headers);
        request.method == Method::OPTIONS
            && !request.has_body
            && !caller.is_authenticated()
            && headers.get(ORIGIN).is_some_and(|origin| self.origins.contains(origin))
            && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
            && !credentials.any(|name| in_any_spelling(headers, name).next().is_some())
    }
}
