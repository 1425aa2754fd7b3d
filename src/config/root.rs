//! The top of the config file.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::loader::Source;
use super::sections::admin::AdminSection;
use super::sections::bounds::BoundsSection;
use super::sections::client::{ClientSection, ClientSettings};
use super::sections::cors::CorsSection;
use super::sections::decision_service::{self, DecisionServiceSection};
use super::sections::events::EventsSection;
use super::sections::identity::IdentitySection;
use super::sections::limits::{self, LimitSection};
use super::sections::log::LogSection;
use super::sections::memory::MemorySection;
use super::sections::prices::{self, PriceSection};
use super::sections::redis::RedisSection;
use super::sections::request_headers::HeaderTable;
use super::sections::response::{self, ResponseSection};
use super::sections::routes::{self, HealthCheck, RouteSection};
use super::sections::tenants::TenantSection;
use super::sections::timeouts::TimeoutsSection;
use super::sections::tls::TlsSection;
use super::startup::{self, StartupConfig};
use super::value::{Bounded, OneOrMany, Parse, Parsed};
use super::{Config, Error};
use crate::limiter::Limiter;
use crate::policy::Policy;
use crate::proxy::{Origin, RuntimeConfig};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(title = "Tidegate config")]
pub struct RawConfig {
    /// Addresses that serve plain HTTP. Default: 127.0.0.1:8080.
    listen: Option<OneOrMany<Parsed<SocketAddr>>>,
    /// Where to forward what no route takes.
    upstream: Option<OneOrMany<Parsed<Origin>>>,
    /// PEM authorities that vouch for https upstreams. Default: the system's.
    upstream_ca_file: Option<PathBuf>,
    /// Set on requests to the upstream. An empty value removes the header.
    pub request_headers: Option<HeaderTable>,
    /// Lets callers with no verified identity use a credential in `request_headers`.
    anonymous: Option<bool>,
    /// A path that each address of an upstream is asked for, every 2 s.
    health_check: Option<Parsed<HealthCheck>>,
    /// Other upstreams, by host and path.
    routes: OneOrMany<RouteSection>,
    /// Listeners that tell a gateway or an application whether a request may pass.
    decision_service: OneOrMany<DecisionServiceSection>,
    /// Serves HTTPS.
    tls: Option<TlsSection>,
    /// Threads that serve requests. Default: the usable cores.
    workers: Option<Bounded<1, 1024>>,
    /// Keeps counts, overrides and blocks for the next start. Default: ~/.local/state/tidegate.
    state_dir: Option<PathBuf>,
    /// By name. A request is charged to all that match it, or to none.
    limits: BTreeMap<String, LimitSection>,
    /// Dollars for a million tokens, by model. `*` stands for any text, and the longest pattern wins.
    prices: BTreeMap<String, PriceSection>,
    /// How the client's address is found, and addresses that are treated apart.
    client: ClientSection,
    /// How callers are recognised.
    identity: IdentitySection,
    /// Customers, by name.
    tenants: BTreeMap<String, TenantSection>,
    /// What clients are told about their limits.
    response: ResponseSection,
    /// Where the events of `notify_at` go.
    events: Option<EventsSection>,
    /// Web origins that call with credentials.
    cors: Option<CorsSection>,
    /// Shares the counts between instances.
    redis: Option<RedisSection>,
    /// Bounds what is counted in this process.
    memory: MemorySection,
    /// How long each phase of a request may take.
    timeouts: TimeoutsSection,
    /// How many connections and streams may be open, and how much of bodies may be read.
    bounds: BoundsSection,
    /// The port for operators.
    admin: AdminSection,
    /// Tidegate's own log, and the access log.
    log: LogSection,
}

impl RawConfig {
    pub fn with_one_limit(
        limit: LimitSection,
        upstream: Origin,
        listen: Option<SocketAddr>,
        redis: Option<RedisSection>,
    ) -> Self {
        Self {
            upstream: Some(OneOrMany::one(upstream)),
            listen: listen.map(OneOrMany::one),
            limits: [("per-ip".into(), limit)].into(),
            redis,
            ..Self::default()
        }
    }

    /// For a command that forwards nothing.
    pub fn with_any_upstream(mut self) -> Self {
        if self.upstream.is_none() && self.routes.0.is_empty() && self.decision_service.0.is_empty()
        {
            self.upstream = Origin::parse("http://localhost").ok().map(OneOrMany::one);
        }
        self
    }

    pub fn build(self, source: &Source<'_>) -> Result<Config, Error> {
        let at = source.root();
        let default = RouteSection {
            upstream: self.upstream,
            upstream_ca_file: self.upstream_ca_file,
            request_headers: self.request_headers,
            anonymous: self.anonymous,
            health_check: self.health_check,
            ..RouteSection::default()
        };
        let (timeouts, api_key_headers) =
            (self.timeouts.build(), &self.identity.api_key_headers(&at)?);
        let routes = routes::build(
            &at,
            default,
            self.routes.0,
            &routes::Context { timeouts, api_key_headers },
        )?;
        let services = decision_service::build(&at.key("decision_service"), self.decision_service)?;
        if routes.is_empty() {
            let for_proxy = [("listen", self.listen.is_some()), ("tls", self.tls.is_some())];
            startup::check_without_upstream(&at, &services, for_proxy)?;
        }

        let (tls_listen, tls) = self.tls.map(|tls| tls.build(&at.key("tls"))).transpose()?.unzip();
        let tls_listen = tls_listen.unwrap_or_default();
        let listen = match self.listen {
            Some(addresses) => addresses.values().collect(),
            None if routes.is_empty() => Vec::new(),
            None => vec![(Ipv4Addr::LOCALHOST, 8080).into()],
        };
        let admin_listen = self.admin.listen();
        startup::check_ports(&at, &listen, &tls_listen, &services, admin_listen)?;

        let ClientSettings { proxies, deny, exempt } = self.client.build(&at.key("client"))?;
        let mut warnings = Vec::new();
        // A question that has attributes can also name any caller.
        let has_attributes = services.iter().any(|service| service.protocol.has_attributes());
        let (identity, capabilities) =
            self.identity.build(&at, proxies, self.tenants, has_attributes, &mut warnings)?;
        if !capabilities.any()
            && routes.iter().any(|route| route.has_credential && !route.allows_anonymous)
        {
            let warning = "`request_headers` has a credential and nothing identifies callers, so they all get 401; \
                           list their keys under [tenants], or set `anonymous = true`";
            warnings.push(warning.into());
        }
        let mut context = limits::Context {
            identity: &identity,
            capabilities,
            has_decision_service: !services.is_empty(),
            has_attributes,
            on_failure: self.redis.as_ref().map(RedisSection::on_failure),
            warnings,
        };
        let limits = limits::build(&at.key("limits"), self.limits, &mut context)?;
        let prices = prices::build(&at, self.prices, &limits)?;
        let preflights =
            self.cors.map(|cors| cors.build(&at.key("cors"), &limits, &mut context)).transpose()?;
        let origins = preflights.as_ref().map(|preflights| preflights.origins.clone());
        let mut warnings = context.warnings;
        let webhook =
            self.events.map(|events| events.build(&at.key("events"), &limits, &mut warnings));
        let templates = response::templates(&at.key("response"), &self.response.templates)?;
        if self.response.has_usage_path() && routes.is_empty() {
            let response = at.key("response");
            return Err(response
                .key("usage_path")
                .error("`usage_path` is for the proxy, and there is no `upstream`"));
        }

        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let server = StartupConfig {
            listen,
            tls_listen,
            decision_services: services,
            admin_listen,
            workers: self.workers.map_or_else(cores, |Bounded(workers)| workers as usize),
            log_format: self.log.format(),
            access_log: self.log.access(&at.key("log"))?,
            privacy: self.log.privacy(),
            redis: self.redis.map(|redis| redis.build(&at.key("redis"))).transpose()?,
            max_keys: self.memory.max_keys(),
            state_dir: self
                .state_dir
                .map(|path| source.resolve(&path))
                .or_else(startup::default_state_dir),
        };
        let bodies = self.bounds.for_bodies(&at.key("bounds"))?;
        let has_lookup = identity.lookup.is_some();
        let bounds = self.bounds.build(server.workers, has_lookup);
        let rules = RuntimeConfig {
            limiter: Arc::new(Limiter::new(
                Policy::new(limits, deny, exempt, preflights, prices),
                identity,
                self.response.build(origins.unwrap_or_default()),
                templates,
            )),
            routes,
            timeouts,
            bounds,
            bodies,
            tls,
        };
        Ok(Config {
            server,
            rules,
            admin_tokens: self.admin.tokens(&at.key("admin"))?,
            has_lookup,
            webhook: webhook.transpose()?,
            digest: source.files.digest(),
            warnings,
        })
    }
}
