//! Which upstream a request goes to.

use http::Version;
use http::header::HOST;
use http::request::Parts;

use super::Target;
use crate::policy::{HostPattern, PathPattern, Request};

#[derive(Debug)]
pub struct Route {
    pub name: String,
    /// An empty list matches anything.
    pub hosts: Vec<HostPattern>,
    pub paths: Vec<PathPattern>,
    pub targets: Vec<Target>,
}

#[derive(Debug)]
pub struct Routes(pub Vec<Route>);

impl Routes {
    /// The name of the top-level `upstream`.
    pub const DEFAULT: &str = "default";
    /// What requests without a route are counted under.
    pub const NONE: &str = "none";

    /// The position of the route with the most specific host, and then the longest path.
    pub fn find(&self, request: &Request<'_>) -> Option<usize> {
        let fits = self.0.iter().enumerate().filter_map(|(index, route)| {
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
        let target = route.and_then(|route| self.0[route].targets.first());
        if let Some(host) = target.and_then(|target| target.origin.authority().parse().ok()) {
            head.headers.insert(HOST, host);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.0.iter()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|route| &*route.name).chain([Self::NONE])
    }
}
