//! Which requests something applies to.

use std::borrow::Cow;

use http::{HeaderName, Method};
use regex::bytes::Regex;
use smallvec::SmallVec;

use super::{
    Body, Caller, HostPattern, MatchMode, Networks, PathPattern, Request, in_any_spelling,
};
use crate::body::FieldName;

/// Holds if all of its fields do. A list holds if it is empty or any entry does.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    pub hosts: Vec<HostPattern>,
    pub methods: Vec<Method>,
    pub paths: Vec<PathPattern>,
    pub path_regexes: Vec<PathPattern>,
    /// Each of these must hold, and so must each of `queries`, `attributes` and `body`.
    pub headers: Vec<(HeaderName, ValueTest)>,
    pub queries: Vec<(String, ValueTest)>,
    pub attributes: Vec<(String, ValueTest)>,
    pub body: Vec<(FieldName, ValueTest)>,
    pub ips: Networks,
    pub authenticated: Option<bool>,
    pub plans: Vec<String>,
    pub tenants: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum ValueTest {
    Present(bool),
    AnyOf(Vec<Regex>),
}

/// One reading of a request's path, with the patterns that it matches. Keys take endpoints and
/// captures from it.
#[derive(Clone, Copy, Debug, Default)]
pub struct PathMatch<'a> {
    pub reading: &'a str,
    path: Option<&'a PathPattern>,
    path_regex: Option<&'a PathPattern>,
}

impl<'a> PathMatch<'a> {
    pub fn patterns(self) -> impl Iterator<Item = &'a PathPattern> {
        self.path.into_iter().chain(self.path_regex)
    }
}

impl Matcher {
    fn holds(&self, request: &Request<'_>, caller: &Caller, mode: MatchMode) -> bool {
        self.holds_for_head(request, caller, mode) && self.holds_for_body(request.body, mode)
    }

    /// Whether its fields about the caller hold.
    pub fn holds_for_caller(&self, caller: &Caller) -> bool {
        (self.ips.is_empty() || self.ips.contains(caller.ip))
            && self.authenticated.is_none_or(|wanted| wanted == caller.is_authenticated())
            && any(&self.plans, |plan| caller.plan.as_deref() == Some(plan))
            && any(&self.tenants, |tenant| caller.tenant.as_deref() == Some(tenant))
    }

    /// Whether it holds for every request of this caller.
    pub fn always_holds_for(&self, caller: &Caller) -> bool {
        self.ignores_request() && self.holds_for_caller(caller)
    }

    pub fn is_unconditional(&self) -> bool {
        let has_names = !self.plans.is_empty() || !self.tenants.is_empty();
        self.ignores_request() && self.ips.is_empty() && self.authenticated.is_none() && !has_names
    }

    fn ignores_request(&self) -> bool {
        let values =
            self.headers.len() + self.queries.len() + self.attributes.len() + self.body.len();
        let targets =
            self.hosts.len() + self.methods.len() + self.paths.len() + self.path_regexes.len();
        values + targets == 0
    }

    fn holds_for_body(&self, body: Body<'_>, mode: MatchMode) -> bool {
        self.body.iter().all(|(name, test)| {
            if let Body::Pending = body {
                return mode == MatchMode::AllVariants;
            }
            let value = body.value(name);
            let spellings = || value.into_iter().flat_map(|value| [&value.text, &value.canonical]);
            // Some backends do not find a value that is in the query, or under another spelling.
            let is_exact = value.is_some_and(|value| value.is_exact);
            let as_named = test.holds(spellings().filter(|_| is_exact), mode);
            mode.of_both(as_named, || test.holds(spellings(), mode))
        })
    }

    pub(super) fn holds_for_head(
        &self,
        request: &Request<'_>,
        caller: &Caller,
        mode: MatchMode,
    ) -> bool {
        let header_holds = |(name, test): &(HeaderName, ValueTest)| {
            let as_named = test.holds(request.headers.get_all(name).iter(), mode);
            mode.of_both(as_named, || test.holds(in_any_spelling(request.headers, name), mode))
        };
        let query_holds = |(name, test): &(String, ValueTest)| {
            let as_named = test.holds(request.query(name).map(Cow::into_owned), mode);
            let alike = request.query_in_any_spelling(name).map(Cow::into_owned);
            mode.of_both(as_named, || test.holds(alike, mode))
        };

        (self.methods.is_empty() || self.has_method_of(request, mode))
            && any(&self.hosts, |host| host.matches(request.host()))
            && self.holds_for_caller(caller)
            && self.headers.iter().all(header_holds)
            && self.queries.iter().all(query_holds)
            && self.attributes.iter().all(|(name, test)| test.holds(request.attribute(name), mode))
            && any(&self.paths, |path| path.matches(request.path(), mode))
            && any(&self.path_regexes, |path| path.matches(request.path(), mode))
    }

    fn has_method_of(&self, request: &Request<'_>, mode: MatchMode) -> bool {
        let sent = request.method;
        let is_listed = |method: &[u8]| {
            self.methods.iter().any(|own| own.as_str().as_bytes().eq_ignore_ascii_case(method))
        };
        let mut overrides = request.method_overrides();
        match mode {
            MatchMode::AnyVariant | MatchMode::AnyVariantWithoutSuffix => {
                is_listed(sent.as_str().as_bytes()) || overrides.any(|method| is_listed(&method))
            }
            MatchMode::AllVariants => {
                self.methods.contains(sent) && overrides.all(|method| is_listed(&method))
            }
        }
    }

    fn hit<'a>(&'a self, reading: &'a str) -> Option<PathMatch<'a>> {
        let best = |patterns: &'a [PathPattern]| {
            let matching = patterns.iter().filter(|pattern| {
                pattern.matches_reading(reading) || pattern.matches_with_suffix(reading)
            });
            let best = matching.max_by_key(|pattern| pattern.specificity());
            (best.is_some() || patterns.is_empty()).then_some(best)
        };
        Some(PathMatch { reading, path: best(&self.paths)?, path_regex: best(&self.path_regexes)? })
    }
}

fn any<T>(list: &[T], holds: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(holds)
}

impl ValueTest {
    fn holds(&self, values: impl Iterator<Item: AsRef<[u8]>>, mode: MatchMode) -> bool {
        let mut values = values.peekable();
        let present = values.peek().is_some();
        match self {
            Self::Present(wanted) => present == *wanted,
            Self::AnyOf(regexes) => {
                let mut hits =
                    values.map(|value| regexes.iter().any(|regex| regex.is_match(value.as_ref())));
                // Of a repeated field, a backend may take any one.
                match mode {
                    MatchMode::AnyVariant | MatchMode::AnyVariantWithoutSuffix => {
                        hits.any(|hit| hit)
                    }
                    MatchMode::AllVariants => present && hits.all(|hit| hit),
                }
            }
        }
    }
}

/// Holds if any of its matchers does.
#[derive(Clone, Debug, Default)]
pub struct Matchers(pub Vec<Matcher>);

impl Matchers {
    pub fn everything() -> Self {
        Self(vec![Matcher::default()])
    }

    pub fn hold(&self, request: &Request<'_>, caller: &Caller, mode: MatchMode) -> bool {
        self.0.iter().any(|matcher| matcher.holds(request, caller, mode))
    }

    /// For each reading of the path that matches, its most specific hit.
    pub fn hits<'a>(
        &'a self,
        request: &'a Request<'_>,
        caller: &'a Caller,
    ) -> impl Iterator<Item = PathMatch<'a>> {
        let holding =
            self.0.iter().filter(|matcher| matcher.holds(request, caller, MatchMode::AnyVariant));
        let holding: SmallVec<[_; 4]> = holding.collect();
        request.path().readings().filter_map(move |reading| {
            let hits = holding.iter().filter_map(|&matcher| matcher.hit(reading));
            hits.max_by_key(|hit| hit.path.map(PathPattern::specificity))
        })
    }
}
