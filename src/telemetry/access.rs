//! The access log: one JSON object for each request, with enough in it to replay.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use hmac::{Hmac, KeyInit, Mac};
use http::{Method, StatusCode};
use serde::Serialize;
use sha2::Sha256;

use super::Metrics;
use super::sink::{Rotatable, Sink};
use crate::algorithm::Timestamp;
use crate::engine::{Plan, Verdict};
use crate::policy::{Caller, client_network};

/// Longer paths are cut, so that a few requests cannot fill the log's buffer.
const MAX_PATH: usize = 2048;

#[derive(Clone, PartialEq, Eq)]
pub struct AccessSettings {
    /// `None` is standard output.
    pub file: Option<PathBuf>,
    /// `None` picks one at random, so that digests mean nothing outside this process.
    pub digest_key: Option<String>,
    pub raw_addresses: bool,
}

pub struct AccessLog {
    sink: Arc<Sink>,
    digester: Hmac<Sha256>,
    raw_addresses: bool,
}

/// What is known of a request so far.
pub struct AccessEntry {
    began: Instant,
    time: Timestamp,
    method: Method,
    host: String,
    path: String,
    caller: Caller,
    verdict: &'static str,
    limit: Option<String>,
    cost: Option<u64>,
}

impl AccessEntry {
    pub fn new(method: &Method, path: &str, peer: IpAddr, now: Timestamp) -> Self {
        Self {
            began: Instant::now(),
            time: now,
            method: method.clone(),
            host: String::new(),
            path: path[..path.floor_char_boundary(MAX_PATH)].into(),
            caller: Caller::anonymous(peer),
            verdict: "undecided",
            limit: None,
            cost: None,
        }
    }

    pub fn request(&mut self, host: &str, caller: &Caller) {
        self.host = host[..host.floor_char_boundary(MAX_PATH)].into();
        self.caller.clone_from(caller);
    }

    pub fn decision(&mut self, plan: &Plan<'_>, verdict: &Verdict<'_>, now: Timestamp) {
        self.time = now;
        self.verdict = match verdict {
            Verdict::Admit(_) => "allowed",
            Verdict::Refuse(..) => "refused",
            Verdict::Deny(_) => "denied",
            Verdict::Unavailable(_) => "unavailable",
        };
        let limit = verdict.limit();
        self.limit = limit.map(|limit| limit.name().into());
        self.cost = limit.and_then(|limit| plan.check_of(limit)).map(|check| check.cost);
    }
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    duration_ms: f64,
    method: &'a str,
    host: &'a str,
    path: &'a str,
    status: u16,
    route: &'a str,
    client: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    api_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<&'a str>,
    verdict: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<u64>,
}

impl AccessLog {
    pub fn open(settings: &AccessSettings, metrics: &Metrics) -> io::Result<Self> {
        let dropped = metrics.dropped_lines("access");
        let sink = match settings.file.clone() {
            Some(path) => Sink::start(Rotatable::open(path)?, dropped)?,
            None => Sink::start(io::stdout(), dropped)?,
        };
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(io::Error::other)?;
        let key = settings.digest_key.as_ref().map_or(&random[..], String::as_bytes);
        let digester = Hmac::new_from_slice(key).map_err(io::Error::other)?;
        Ok(Self { sink, digester, raw_addresses: settings.raw_addresses })
    }

    pub fn write(&self, entry: &AccessEntry, route: &str, status: StatusCode) {
        let caller = &entry.caller;
        let time = jiff::Timestamp::from_microsecond(entry.time.as_micros() as i64);
        let line = Line {
            time: format!("{:.6}", time.unwrap_or_default()),
            duration_ms: entry.began.elapsed().as_micros() as f64 / 1000.0,
            method: entry.method.as_str(),
            host: &entry.host,
            path: &entry.path,
            status: status.as_u16(),
            route,
            client: self.client(caller.ip),
            api_key: caller.api_key.map(|key| self.digest(b'k', &key.0)),
            user: caller.user.as_ref().map(|user| self.digest(b'u', user.as_bytes())),
            tenant: caller.tenant.as_deref(),
            plan: caller.plan.as_deref(),
            verdict: entry.verdict,
            limit: entry.limit.as_deref(),
            cost: entry.cost,
        };
        let mut json = Vec::with_capacity(384);
        if serde_json::to_writer(&mut json, &line).is_ok() {
            json.push(b'\n');
            self.sink.push(&json);
        }
    }

    pub fn flush(&self) {
        self.sink.flush();
    }

    /// An IPv6 client is its /64, as it is to a limit by default.
    fn client(&self, ip: IpAddr) -> String {
        match client_network(ip, 64) {
            _ if self.raw_addresses => ip.to_string(),
            IpAddr::V4(address) => self.digest(b'4', &address.octets()),
            IpAddr::V6(network) => self.digest(b'6', &network.octets()),
        }
    }

    fn digest(&self, kind: u8, value: &[u8]) -> String {
        let mac = self.digester.clone().chain_update([kind]).chain_update(value).finalize();
        hex::encode(&mac.as_bytes()[..8])
    }
}
