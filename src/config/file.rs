//! The top of the config file.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Digest;

use super::cors::CorsSection;
use super::identity::{ClientSection, IdentitySection, TenantSection};
use super::limits::{self, LimitSection};
use super::routes::{self, RouteSection};
use super::server::{
    self, AdminSection, BoundsSection, LogSection, ResponseSection, TimeoutsSection,
};
use super::source::Source;
use super::store::{MemorySection, RedisSection};
use super::tls::TlsSection;
use super::value::{List, Parse, Text, Within};
use super::{Config, Error, RateSpec, Server};
use crate::algorithm::Algorithm;
use crate::policy::Policy;
use crate::proxy::{Origin, Rules};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[schemars(title = "Tidegate config")]
pub struct File {
    /// Addresses that serve plain HTTP. Default: 127.0.0.1:8080.
    listen: Option<List<Text<SocketAddr>>>,
    /// Where to forward what no route takes.
    upstream: Option<List<Text<Origin>>>,
    /// PEM authorities that vouch for https upstreams. Default: the system's.
    upstream_ca_file: Option<PathBuf>,
    /// Other upstreams, by host and path.
    routes: List<RouteSection>,
    /// Serves HTTPS.
    tls: Option<TlsSection>,
    /// Threads that serve requests. Default: the usable cores.
    workers: Option<Within<1, 1024>>,
    /// By name. A request is charged to all that match it, or to none.
    limits: BTreeMap<String, LimitSection>,
    /// How the client's address is found, and addresses that are treated apart.
    client: ClientSection,
    /// How callers are recognised.
    identity: IdentitySection,
    /// Customers, by name.
    tenants: BTreeMap<String, TenantSection>,
    /// What clients are told about their limits.
    response: ResponseSection,
    /// Web origins that call with credentials.
    cors: Option<CorsSection>,
    /// Shares the counts between instances.
    redis: Option<RedisSection>,
    /// Bounds what is counted in this process.
    memory: MemorySection,
    /// How long each phase of a request may take.
    timeouts: TimeoutsSection,
    /// How many connections and streams may be open.
    bounds: BoundsSection,
    /// The port for operators.
    admin: AdminSection,
    /// Tidegate's own log, and the access log.
    log: LogSection,
}

impl File {
    /// For a command that forwards nothing.
    pub fn with_any_upstream(mut self) -> Self {
        if self.upstream.is_none() && self.routes.0.is_empty() {
            self.upstream =
                Origin::parse("http://localhost").ok().map(|origin| List(vec![Text(origin)]));
        }
        self
    }

    pub fn build(self, source: &Source<'_>) -> Result<Config, Error> {
        let at = source.root();
        let default = RouteSection {
            upstream: self.upstream,
            upstream_ca_file: self.upstream_ca_file,
            ..RouteSection::default()
        };
        let routes = routes::build(&at, default, self.routes.0)?;
        let (tls_listen, tls) = self.tls.map(|tls| tls.build(&at.key("tls"))).transpose()?.unzip();
        let tls_listen = tls_listen.unwrap_or_default();
        let listen = self
            .listen
            .map_or(vec![(Ipv4Addr::LOCALHOST, 8080).into()], |list| list.values().collect());
        let admin_listen = self.admin.listen();
        server::check_ports(&at, &listen, &tls_listen, admin_listen)?;

        let (proxies, deny, exempt) = self.client.build(&at.key("client"))?;
        let mut warnings = Vec::new();
        let (identifier, sources) =
            self.identity.build(&at, proxies, self.tenants, &mut warnings)?;
        let mut context = limits::Context {
            identifier: &identifier,
            sources,
            on_failure: self.redis.as_ref().map(RedisSection::on_failure),
            warnings,
        };
        let limits = limits::build(&at.key("limits"), self.limits, &mut context)?;
        let preflights =
            self.cors.map(|cors| cors.build(&at.key("cors"), &limits, &mut context)).transpose()?;
        let origins = preflights.as_ref().map(|preflights| preflights.origins.clone());
        let warnings = context.warnings;

        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let server = Server {
            listen,
            tls_listen,
            admin_listen,
            workers: self.workers.map_or_else(cores, |Within(workers)| workers as usize),
            log_format: self.log.format(),
            access_log: self.log.access(&at.key("log"))?,
            privacy: self.log.privacy(),
            redis: self.redis.map(|redis| redis.build(&at.key("redis"))).transpose()?,
            max_keys: self.memory.max_keys(),
        };
        let rules = Rules {
            policy: Policy::new(limits, deny, exempt, preflights),
            identifier,
            routes,
            style: self.response.build(origins.unwrap_or_default()),
            timeouts: self.timeouts.build(),
            bounds: self.bounds.build(),
            admin_token: self.admin.token(),
            digest: hex::encode(&source.files.meaning.lock().clone().finalize()[..6]),
            tls,
        };
        Ok(Config { server, rules, warnings })
    }
}

/// What `tidegate run` can be told without a file: one limit, per address.
pub struct Quick {
    pub upstream: String,
    pub rate: RateSpec,
    pub burst: Option<u64>,
    pub algorithm: Option<Algorithm>,
    pub queue: Option<u32>,
    pub listen: Option<SocketAddr>,
    pub redis: Option<String>,
}

impl TryFrom<Quick> for File {
    type Error = Error;

    fn try_from(quick: Quick) -> Result<Self, Error> {
        fn flag<T: Parse>(name: &str, text: &str) -> Result<T, Error> {
            T::parse(text).map_err(|message| Error::new(format!("{name}: {message}")))
        }
        let redis = quick.redis.map(|url| flag("--redis", &url)).transpose()?;
        Ok(Self {
            upstream: Some(List(vec![Text(flag("--upstream", &quick.upstream)?)])),
            listen: quick.listen.map(|address| List(vec![Text(address)])),
            limits: [(
                "per-ip".into(),
                LimitSection::per_address(quick.rate, quick.burst)
                    .with_algorithm(quick.algorithm, quick.queue),
            )]
            .into(),
            redis: redis.map(RedisSection::at),
            ..Self::default()
        })
    }
}
