//! Who is measured, doing what, against whom.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::tidegate::Store;

const LIMIT_REQ: &str = "nginx-limit-req";
const LIMIT_REQ_REFUSING: &str = "nginx-limit-req-refusing";
const LUA_REDIS: &str = "nginx-lua-redis";

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    pub proxy: Proxy,
    pub work: Work,
    /// The name of the contender that this one's ratio is taken against.
    pub peer: Option<&'static str>,
}

#[derive(Clone)]
pub enum Proxy {
    Tidegate { build: PathBuf, store: Store },
    NginxLimitReq,
    NginxLuaRedis,
}

/// What a proxy does with every measured request.
///
/// Either way the limit refills at one a minute, the slowest that nginx can express, so that every
/// key stays live for the whole round. Only the burst differs.
#[derive(Clone, Copy)]
pub enum Work {
    Forward,
    Refuse,
}

impl Work {
    pub fn burst(self) -> u32 {
        match self {
            Self::Forward => 1_000_000,
            // The warm-up spends it.
            Self::Refuse => 1,
        }
    }

    pub fn status(self) -> u16 {
        match self {
            Self::Forward => 200,
            Self::Refuse => 429,
        }
    }
}

/// The contenders whose names match a filter, with their peers. No filter means everyone.
pub fn select(builds: &[PathBuf], filters: &[String]) -> Result<Vec<Contender>> {
    let everyone: Vec<_> = peers().chain(tidegates(builds)).collect();
    let matches = |contender: &Contender| {
        filters.is_empty() || filters.iter().any(|filter| contender.name.contains(filter))
    };
    let is_needed_as_peer = |contender: &Contender| {
        everyone.iter().any(|other| matches(other) && other.peer == Some(&contender.name))
    };

    let selected: Vec<_> =
        everyone.iter().filter(|c| matches(c) || is_needed_as_peer(c)).cloned().collect();
    let names: Vec<_> = everyone.iter().map(|contender| contender.name.as_str()).collect();
    ensure!(!selected.is_empty(), "no contender matches; there are {}", names.join(", "));
    Ok(selected)
}

fn peers() -> impl Iterator<Item = Contender> {
    [
        (LIMIT_REQ, Proxy::NginxLimitReq, Work::Forward),
        (LUA_REDIS, Proxy::NginxLuaRedis, Work::Forward),
        (LIMIT_REQ_REFUSING, Proxy::NginxLimitReq, Work::Refuse),
    ]
    .into_iter()
    .map(|(name, proxy, work)| Contender { name: name.into(), proxy, work, peer: None })
}

fn tidegates(builds: &[PathBuf]) -> impl Iterator<Item = Contender> {
    [
        ("tidegate-memory", Store::Memory, Work::Forward, LIMIT_REQ),
        ("tidegate-redis", Store::Redis, Work::Forward, LUA_REDIS),
        ("tidegate-refusing-memory", Store::Memory, Work::Refuse, LIMIT_REQ_REFUSING),
        ("tidegate-refusing-redis", Store::Redis, Work::Refuse, LIMIT_REQ_REFUSING),
    ]
    .into_iter()
    .flat_map(move |(name, store, work, peer)| {
        (1..).zip(builds).map(move |(number, build)| Contender {
            name: if builds.len() == 1 { name.into() } else { format!("{name} #{number}") },
            proxy: Proxy::Tidegate { build: build.clone(), store },
            work,
            peer: Some(peer),
        })
    })
}
