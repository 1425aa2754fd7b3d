//! Where requests go: `upstream` and `[[routes]]`.

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use http::HeaderName;
use http::uri::PathAndQuery;
use schemars::JsonSchema;
use serde::Deserialize;

use super::request_headers::{self, HeaderTable};
use super::response::{self, TemplateFiles};
use super::timeouts::RouteTimeoutsSection;
use super::tls;
use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parse, Parsed, parsed};
use crate::policy::{HostPattern, PathPattern};
use crate::proxy::{Origin, RequestHeaders, Route, Routes, Target, Timeouts, UpstreamTls};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table, written [[routes]]")]
pub struct RouteSection {
    /// Stands for the route in metrics and logs.
    pub name: Option<String>,
    /// The hosts that it takes. The most specific wins.
    pub host: Option<OneOrMany<Parsed<HostPattern>>>,
    /// The paths that it takes. The longest wins.
    pub path: Option<OneOrMany<Parsed<PathPattern>>>,
    /// Where it forwards to.
    pub upstream: Option<OneOrMany<Parsed<Origin>>>,
    /// PEM authorities that vouch for https upstreams. Default: the system's.
    pub upstream_ca_file: Option<PathBuf>,
    /// In place of `response.templates`.
    pub templates: Option<TemplateFiles>,
    /// In place of the top-level table.
    pub request_headers: Option<HeaderTable>,
    /// Lets callers with no verified identity use a credential in `request_headers`.
    pub anonymous: Option<bool>,
    /// In place of the top-level path; "" for none.
    pub health_check: Option<Parsed<HealthCheck>>,
    /// In place of those in `[timeouts]`.
    pub timeouts: RouteTimeoutsSection,
}

#[derive(Clone)]
pub struct HealthCheck(Option<PathAndQuery>);

/// What the routes need from the rest of the config.
pub struct Context<'a> {
    pub timeouts: Timeouts,
    pub api_key_headers: &'a [HeaderName],
}

/// `default` holds the fields at the top of the file.
pub fn build(
    root: &KeyPath<'_>,
    default: RouteSection,
    sections: Vec<RouteSection>,
    context: &Context<'_>,
) -> Result<Routes, Error> {
    let default_headers = default
        .request_headers
        .as_ref()
        .map(|table| request_headers::build(root, table).map(Arc::new));
    let mut builder = Builder {
        root,
        context,
        default_ca: default.upstream_ca_file.clone(),
        default_headers: default_headers.transpose()?,
        default_anonymous: default.anonymous,
        default_health_check: default.health_check.clone(),
        trusts: HashMap::default(),
    };
    builder.check_anonymous(root, default.anonymous, builder.default_headers.as_deref())?;
    let (mut routes, mut claimed) = (Vec::<Route>::new(), HashSet::default());
    let at = root.key("routes");
    for (index, section) in sections.into_iter().enumerate() {
        let at = at.item(index);
        let route = builder.route(&at, section)?;
        let reserved = [Routes::DEFAULT, Routes::NONE, ""].contains(&&*route.name);
        if route.hosts.is_empty() && route.paths.is_empty() {
            return Err(at
                .error("this route has neither `host` nor `path`")
                .help("the top-level `upstream` takes whatever no route does"));
        }
        if !claims(&route).into_iter().all(|claim| claimed.insert(claim)) {
            return Err(at.error("another route has this host and path"));
        }
        if reserved || routes.iter().any(|other| other.name == route.name) {
            return Err(at
                .key("name")
                .error("this name is taken")
                .help("each route needs its own"));
        }
        routes.push(route);
    }
    if default.upstream.is_some() {
        let default = RouteSection { upstream: default.upstream, ..RouteSection::default() };
        routes.push(Route { name: Routes::DEFAULT.into(), ..builder.route(root, default)? });
    }
    if builder.default_ca.is_some() && !builder.trusts.contains_key(&builder.default_ca) {
        return Err(unused_ca(root));
    }
    for (field, is_given) in [
        ("request_headers", default.request_headers.is_some()),
        ("health_check", default.health_check.is_some()),
    ] {
        if is_given && routes.is_empty() {
            return Err(root
                .key(field)
                .error(format!("`{field}` means nothing without an `upstream`")));
        }
    }
    Ok(Routes::new(routes))
}

/// Each pairing of a host and a path that the route asks for.
fn claims(route: &Route) -> Vec<(String, String)> {
    let or_any = |list: Vec<String>| if list.is_empty() { vec![String::new()] } else { list };
    let hosts = or_any(route.hosts.iter().map(HostPattern::to_string).collect());
    let paths = or_any(route.paths.iter().map(PathPattern::shape).collect());
    hosts.iter().flat_map(|host| paths.iter().map(|path| (host.clone(), path.clone()))).collect()
}

fn unused_ca(at: &KeyPath<'_>) -> Error {
    at.key("upstream_ca_file").error("`upstream_ca_file` means nothing without an https `upstream`")
}

struct Builder<'a> {
    root: &'a KeyPath<'a>,
    context: &'a Context<'a>,
    default_ca: Option<PathBuf>,
    default_headers: Option<Arc<RequestHeaders>>,
    default_anonymous: Option<bool>,
    default_health_check: Option<Parsed<HealthCheck>>,
    /// By CA file, so that each is read once.
    trusts: HashMap<Option<PathBuf>, UpstreamTls>,
}

impl Builder<'_> {
    fn route(&mut self, at: &KeyPath<'_>, section: RouteSection) -> Result<Route, Error> {
        let (hosts, paths) = (parsed(at, "host", section.host)?, parsed(at, "path", section.path)?);
        let origins = parsed(at, "upstream", section.upstream)?;
        if origins.is_empty() {
            return Err(at.error("this route has no `upstream`"));
        }
        let trust = match (origins.iter().any(Origin::uses_tls), section.upstream_ca_file) {
            (true, Some(own)) => Some(self.trust(at, Some(own))?),
            (true, None) => Some(self.trust(self.root, self.default_ca.clone())?),
            (false, Some(_)) => return Err(unused_ca(at)),
            (false, None) => None,
        };
        let health_check = section.health_check.or(self.default_health_check.clone());
        let health_check = health_check.and_then(|Parsed(HealthCheck(path))| path);
        let target = |origin: Origin| Target {
            trust: trust.clone().filter(|_| origin.uses_tls()),
            health_check: health_check.clone(),
            origin: match origin {
                Origin::Unix(path) => Origin::Unix(at.source.resolve(&path)),
                origin => origin,
            },
        };
        let (headers, anonymous) = match &section.request_headers {
            Some(own) => (Some(Arc::new(request_headers::build(at, own)?)), section.anonymous),
            None => (self.default_headers.clone(), section.anonymous.or(self.default_anonymous)),
        };
        self.check_anonymous(at, section.anonymous, headers.as_deref())?;
        let name = section.name.unwrap_or_else(|| {
            let host = hosts.first().map(HostPattern::to_string).unwrap_or_default();
            host + paths.first().map_or("", PathPattern::as_str)
        });
        let templates =
            section.templates.map(|files| response::templates(at, &files)).transpose()?;
        Ok(Route {
            name,
            hosts,
            paths,
            targets: origins.into_iter().map(target).collect(),
            templates,
            has_credential: self.has_credential(headers.as_deref()),
            allows_anonymous: anonymous.unwrap_or_default(),
            request_headers: headers.filter(|headers| !headers.0.is_empty()),
            timeouts: section.timeouts.build(self.context.timeouts),
        })
    }

    fn has_credential(&self, headers: Option<&RequestHeaders>) -> bool {
        headers.is_some_and(|headers| {
            request_headers::has_credential(headers, self.context.api_key_headers)
        })
    }

    fn check_anonymous(
        &self,
        at: &KeyPath<'_>,
        anonymous: Option<bool>,
        headers: Option<&RequestHeaders>,
    ) -> Result<(), Error> {
        if anonymous.is_some() && !self.has_credential(headers) {
            return Err(at
                .key("anonymous")
                .error("`anonymous` means nothing without a credential in `request_headers`")
                .help("to keep such callers out, add a limit with `match.authenticated = false` and `rate = \"deny\"`"));
        }
        Ok(())
    }

    fn trust(&mut self, at: &KeyPath<'_>, ca_file: Option<PathBuf>) -> Result<UpstreamTls, Error> {
        if let Some(trust) = self.trusts.get(&ca_file) {
            return Ok(trust.clone());
        }
        let authorities = tls::authorities(&at.key("upstream_ca_file"), ca_file.as_deref())?;
        let trust = UpstreamTls::new(&authorities).map_err(|error| at.error(error.to_string()))?;
        self.trusts.insert(ca_file, trust.clone());
        Ok(trust)
    }
}

impl Parse for Origin {
    const EXPECTED: &'static str = "a URL such as \"http://127.0.0.1:3000\"";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.parse()?)
    }
}

impl Parse for HealthCheck {
    const EXPECTED: &'static str = "a path such as \"/healthz\"";

    fn parse(text: &str) -> Result<Self, String> {
        let path = text.parse().ok().filter(|_| text.starts_with('/'));
        if path.is_none() && !text.is_empty() {
            return Err(Self::unexpected());
        }
        Ok(Self(path))
    }
}
