//! Who is measured, doing what, against whom.

use std::path::PathBuf;

use crate::common::machine::Tool;
use crate::common::tidegate::Store;
use crate::work::Work;

/// Tidegate's rows. Each has its peers, and the multiple of their efficiency that it aims for.
const LINEUP: &[(Work, Store, &[Rival])] = &[
    (
        Work::Forward,
        Store::Memory,
        &[(Peer::Relay, None), (Peer::StickTable, None), (Peer::LimitReq, Some(1.1))],
    ),
    (Work::Forward, Store::Redis, &[(Peer::Traefik, None), (Peer::LuaRedis, Some(2.0))]),
    (Work::BehindNginx, Store::Redis, &[(Peer::LuaRedis, None)]),
    (Work::ForwardAuth, Store::Redis, &[(Peer::LuaRedis, Some(1.5))]),
    (Work::Json, Store::Redis, &[(Peer::LuaRedis, None)]),
    (Work::Envoy, Store::Redis, &[(Peer::LuaRedis, None)]),
    (Work::Refuse, Store::Memory, &[(Peer::LimitReq, Some(1.0))]),
    (Work::Refuse, Store::Redis, &[(Peer::LimitReq, Some(1.0))]),
    (Work::HotKey, Store::Memory, &[(Peer::LimitReq, None)]),
    (Work::HotKey, Store::Redis, &[(Peer::LuaRedis, None)]),
    (Work::ThreeLimits, Store::Memory, &[(Peer::LimitReq, None)]),
    (Work::ThreeLimits, Store::Redis, &[]),
    (Work::Tls, Store::Memory, &[(Peer::LimitReq, None)]),
    (Work::Http2, Store::Memory, &[(Peer::LimitReq, None)]),
    (Work::TwoWorkers, Store::Memory, &[(Peer::LimitReq, None)]),
];

pub type Rival = (Peer, Option<f64>);

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    LimitReq,
    LuaRedis,
    StickTable,
    Relay,
    Traefik,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::LimitReq => "nginx-limit-req",
            Self::LuaRedis => "nginx-lua-redis",
            Self::StickTable => "haproxy-stick-table",
            Self::Relay => "haproxy-tcp-relay",
            Self::Traefik => "traefik-redis",
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum Proxy {
    Tidegate { build: PathBuf, store: Store },
    Peer(Peer),
}

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    pub proxy: Proxy,
    pub work: Work,
    pub rivals: &'static [Rival],
}

impl Contender {
    pub fn is_peer_of(&self, other: &Self) -> bool {
        other.rivals.iter().any(|(peer, _)| self.is(*peer, other.work))
            || self.is_baseline_of(other)
    }

    pub fn is_baseline_of(&self, other: &Self) -> bool {
        self.proxy == other.proxy && other.work.baseline().is_some_and(|(w, _)| w == self.work)
    }

    pub fn is(&self, peer: Peer, work: Work) -> bool {
        self.proxy == Proxy::Peer(peer) && self.work == work.for_peers()
    }

    pub fn uses_redis(&self) -> bool {
        matches!(
            self.proxy,
            Proxy::Tidegate { store: Store::Redis, .. }
                | Proxy::Peer(Peer::LuaRedis | Peer::Traefik)
        )
    }

    /// What it needs beyond the tools of every benchmark.
    pub fn tools(&self) -> Vec<Tool> {
        let mut tools = match self.proxy {
            Proxy::Peer(Peer::LuaRedis) => vec![
                ("/usr/lib/nginx/modules/ngx_http_lua_module.so", "Debian's libnginx-mod-http-lua"),
                ("/usr/share/lua/5.1/nginx/redis.lua", "Debian's lua-nginx-redis"),
            ],
            Proxy::Peer(Peer::StickTable | Peer::Relay) => vec![("haproxy", "Debian's haproxy")],
            Proxy::Peer(Peer::Traefik) => vec![("traefik", "conda-forge, 3.4 or later")],
            Proxy::Peer(Peer::LimitReq) | Proxy::Tidegate { .. } => vec![],
        };
        tools.extend(self.work.is_tls().then_some(("openssl", "Debian's openssl")));
        tools.push(if self.work.is_http2() {
            ("h2load", "Debian's nghttp2-client")
        } else {
            ("wrk", "Debian's wrk")
        });
        tools
    }
}

/// Each of Tidegate's rows comes straight after its peers, so that they meet the same noise.
pub fn everyone(builds: &[PathBuf]) -> Vec<Contender> {
    let mut all: Vec<Contender> = Vec::new();
    for &(work, store, rivals) in LINEUP {
        for &(peer, _) in rivals {
            if !all.iter().any(|contender| contender.is(peer, work)) {
                let work = work.for_peers();
                let name = format!("{}{}", peer.name(), work.suffix());
                all.push(Contender { name, proxy: Proxy::Peer(peer), work, rivals: &[] });
            }
        }
        all.extend((1..).zip(builds).map(|(number, build)| {
            let name = format!("tidegate{}-{}", work.suffix(), store.name());
            let name = if builds.len() == 1 { name } else { format!("{name} #{number}") };
            Contender { name, proxy: Proxy::Tidegate { build: build.clone(), store }, work, rivals }
        }));
    }
    all
}
