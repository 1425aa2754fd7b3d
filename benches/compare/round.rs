//! One measurement of one contender, from starting its servers to stopping them.

use std::time::Duration;

use anyhow::Result;

use crate::contender::{Contender, Proxy};
use crate::machine::Cores;
use crate::server::Server;
use crate::tidegate::{self, Store};
use crate::wrk::Wrk;
use crate::{nginx, redis};

#[derive(Clone, Copy)]
pub struct Sample {
    /// The proxy's CPU time per request.
    pub proxy_us: f64,
    /// Redis's CPU time per request; zero for a contender without one.
    pub redis_us: f64,
    pub requests_per_second: f64,
    pub p99_ms: f64,
}

impl Sample {
    pub fn cpu_us(&self) -> f64 {
        self.proxy_us + self.redis_us
    }
}

/// Every round gets new servers, so none inherits another's keys or a lucky memory layout.
pub fn measure(contender: &Contender, cores: Cores, seconds: u32) -> Result<Sample> {
    let upstream = nginx::upstream(cores.others)?;
    let setup = Setup::start(contender, cores, &upstream)?;
    let wrk = Wrk::new(cores.others, &setup.proxy)?;
    wrk.warm_up()?;

    let (proxy_before, redis_before) = setup.cpu_times()?;
    let load = wrk.run(seconds)?;
    let (proxy_after, redis_after) = setup.cpu_times()?;

    load.require_status(contender.work.status())?;
    if let Some(admin) = setup.admin {
        admin.require_no_fallback()?;
    }

    let requests = load.requests() as f64;
    let per_request = |cpu: Duration| cpu.as_secs_f64() * 1e6 / requests;
    Ok(Sample {
        proxy_us: per_request(proxy_after.saturating_sub(proxy_before)),
        redis_us: per_request(redis_after.saturating_sub(redis_before)),
        requests_per_second: requests / load.elapsed.as_secs_f64(),
        p99_ms: load.p99.as_secs_f64() * 1e3,
    })
}

/// The servers whose CPU time counts against a contender.
struct Setup {
    proxy: Server,
    redis: Option<Server>,
    admin: Option<tidegate::Admin>,
}

impl Setup {
    fn start(contender: &Contender, cores: Cores, upstream: &Server) -> Result<Self> {
        let burst = contender.work.burst();
        match &contender.proxy {
            Proxy::Tidegate { build, store } => {
                let redis = match store {
                    Store::Memory => None,
                    Store::Redis => Some(redis::start(cores.others)?),
                };
                let (proxy, admin) =
                    tidegate::start(cores.proxy, build, upstream, redis.as_ref(), burst)?;
                Ok(Self { proxy, redis, admin: Some(admin) })
            }
            Proxy::NginxLimitReq => {
                let proxy = nginx::limit_req(cores.proxy, upstream, burst)?;
                Ok(Self { proxy, redis: None, admin: None })
            }
            Proxy::NginxLuaRedis => {
                let redis = redis::start(cores.others)?;
                let proxy = nginx::lua_redis(cores.proxy, upstream, &redis, burst)?;
                Ok(Self { proxy, redis: Some(redis), admin: None })
            }
        }
    }

    /// The CPU time that the proxy and Redis have used so far.
    fn cpu_times(&self) -> Result<(Duration, Duration)> {
        let redis = self.redis.as_ref().map(Server::cpu_time).transpose()?;
        Ok((self.proxy.cpu_time()?, redis.unwrap_or_default()))
    }
}
