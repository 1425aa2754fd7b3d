//! The top of the config file.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;

use serde::Deserialize;

use super::identity::{ClientSection, IdentitySection, TenantSection};
use super::limits::{self, LimitSection};
use super::server::{AdminSection, LogSection, ResponseSection, TimeoutsSection};
use super::source::Source;
use super::store::{MemorySection, RedisSection};
use super::value::{List, Parse, Text, Within};
use super::{Config, Error, RateSpec, Server};
use crate::policy::Policy;
use crate::proxy::{Origin, Rules};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct File {
    listen: Option<List<Text<SocketAddr>>>,
    upstream: Option<Text<Origin>>,
    workers: Option<Within<1, 1024>>,
    limits: BTreeMap<String, LimitSection>,
    client: ClientSection,
    identity: IdentitySection,
    tenants: BTreeMap<String, TenantSection>,
    response: ResponseSection,
    redis: Option<RedisSection>,
    memory: MemorySection,
    timeouts: TimeoutsSection,
    admin: AdminSection,
    log: LogSection,
}

impl File {
    pub fn build(self, source: &Source) -> Result<Config, Error> {
        let at = source.root();
        let Some(Text(upstream)) = self.upstream else {
            return Err(at
                .error("there is no `upstream` to forward to")
                .help("add `upstream = \"http://127.0.0.1:3000\"` at the top, above any [table]"));
        };
        let listen = match self.listen {
            None => vec![(Ipv4Addr::LOCALHOST, 8080).into()],
            Some(List(none)) if none.is_empty() => {
                return Err(at.key("listen").error("there is no address to listen on"));
            }
            Some(list) => list.values().collect(),
        };

        let (proxies, deny, exempt) = self.client.build(&at.key("client"))?;
        let (identifier, sources) = self.identity.build(&at, proxies, self.tenants)?;
        let mut context = limits::Context {
            identifier: &identifier,
            sources,
            on_failure: self.redis.as_ref().map(RedisSection::on_failure),
            warnings: Vec::new(),
        };
        let limits = limits::build(&at.key("limits"), self.limits, &mut context)?;
        let warnings = context.warnings;

        let cores = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let server = Server {
            admin_listen: self.admin.build(&at.key("admin"), &listen)?,
            listen,
            workers: self.workers.map_or_else(cores, |Within(workers)| workers as usize),
            log_format: self.log.format(),
            redis: self.redis.map(|redis| redis.build(&at.key("redis"))).transpose()?,
            max_keys: self.memory.max_keys(),
        };
        let rules = Rules {
            policy: Policy { limits, deny, exempt },
            identifier,
            upstream,
            style: self.response.build(),
            timeouts: self.timeouts.build(),
        };
        Ok(Config { server, rules, warnings })
    }
}

/// What `tidegate run` can be told without a file: one limit, per address.
pub struct Quick {
    pub upstream: Origin,
    pub rate: RateSpec,
    pub burst: Option<u64>,
    pub listen: Option<SocketAddr>,
    pub redis: Option<String>,
}

impl TryFrom<Quick> for File {
    type Error = Error;

    fn try_from(quick: Quick) -> Result<Self, Error> {
        let redis = quick.redis.as_deref().map(Parse::parse).transpose();
        let redis = redis.map_err(|message| Error::new(format!("--redis: {message}")))?;
        Ok(Self {
            upstream: Some(Text(quick.upstream)),
            listen: quick.listen.map(|address| List(vec![Text(address)])),
            limits: [("per-ip".into(), LimitSection::per_address(quick.rate, quick.burst))].into(),
            redis: redis.map(RedisSection::at),
            ..Self::default()
        })
    }
}
