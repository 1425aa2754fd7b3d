//! Which upstream a request goes to.

use std::ops::Deref;
use std::sync::Arc;

use http::Version;
use http::header::HOST;
use http::request::Parts;

use super::{RequestHeaders, Target, Timeouts, problems};
use crate::identity::IdentityResult;
use crate::limiter::{Limiter, Problem, Templates};
use crate::policy::{HostPattern, Index, Matcher, PathPattern, Request};

#[derive(Debug)]
pub struct Route {
    pub name: String,
    /// An empty list matches anything.
    pub hosts: Vec<HostPattern>,
    pub paths: Vec<PathPattern>,
    pub targets: Vec<Target>,
    /// In place of `response.templates`.
    pub templates: Option<Templates>,
    pub request_headers: Option<Arc<RequestHeaders>>,
    /// Whether those give the upstream a credential.
    pub has_credential: bool,
    /// Whether callers with no verified identity may use it.
    pub allows_anonymous: bool,
    pub timeouts: Timeouts,
}

impl Route {
    /// Keeps a route that gives its upstream a credential from being an open relay.
    pub fn guard_credential(
        &self,
        limiter: &Limiter,
        request: &Request<'_>,
        identity: &IdentityResult,
    ) -> Result<(), Problem<'static>> {
        if !self.has_credential {
            return Ok(());
        }
        if request.method.as_str().eq_ignore_ascii_case("TRACE") {
            return Err(problems::unsupported("TRACE would show the request's headers."));
        }
        // A caller whose credentials were not checked gets the limiter's answer to that.
        let caller = &identity.callers.first;
        let may_pass = self.allows_anonymous
            || caller.is_authenticated()
            || identity.skipped.is_some()
            || limiter.policy.is_preflight(request, caller);
        if may_pass { Ok(()) } else { Err(problems::NO_IDENTITY) }
    }

    pub fn matcher(&self) -> Matcher {
        Matcher { hosts: self.hosts.clone(), paths: self.paths.clone(), ..Matcher::default() }
    }
}

#[derive(Debug)]
pub struct Routes {
    all: Vec<Route>,
    index: Index,
}

impl Deref for Routes {
    type Target = [Route];

    fn deref(&self) -> &[Route] {
        &self.all
    }
}

impl Routes {
    /// The name of the top-level `upstream`.
    pub const DEFAULT: &str = "default";
    /// What requests without a route are counted under.
    pub const NONE: &str = "none";
    /// What questions to the decision service are counted under.
    pub const DECISION: &str = "decision-service";

    pub fn new(all: Vec<Route>) -> Self {
        let matchers: Vec<_> = all.iter().map(Route::matcher).collect();
        Self { index: Index::new(matchers.iter().enumerate()), all }
    }

    /// The position of the route with the most specific host, and then the longest path.
    pub fn find(&self, request: &Request<'_>) -> Option<usize> {
        // A config with only `upstream` needs no search.
        if matches!(&self[..], [only] if only.hosts.is_empty() && only.paths.is_empty()) {
            return Some(0);
        }
        let fits = self.index.shortlist(request, None).into_iter().filter_map(|index| {
            let route = &self[index];
            let hosts = route.hosts.iter().filter(|host| host.matches(request.host()));
            let paths = route.paths.iter().filter(|path| path.matches_normalised(request.path()));
            let host = hosts.map(HostPattern::specificity).max();
            let path = paths.map(PathPattern::specificity).max();
            let fits = host.is_some() != route.hosts.is_empty()
                && path.is_some() != route.paths.is_empty();
            fits.then_some(((host, path), index))
        });
        fits.max().map(|(_, index)| index)
    }

    /// Gives an HTTP/1.0 request without a `Host` the name of its upstream, so that the limits see
    /// the same host as the upstream will.
    pub(super) fn fill_in_host(&self, head: &mut Parts) {
        if head.version != Version::HTTP_10 || head.headers.contains_key(HOST) {
            return;
        }
        let route = self.find(&Request::new(&head.method, "", head.uri.path(), &head.headers));
        let target = route.and_then(|route| self[route].targets.first());
        if let Some(host) = target.and_then(|target| target.origin.authority().parse().ok()) {
            head.headers.insert(HOST, host);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|route| &*route.name).chain([Self::NONE, Self::DECISION])
    }
}
