//! The access log: one JSON object for each request, with enough in it to replay.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::Metrics;
use super::limit_result::main_caller;
use super::nonblocking_writer::NonBlockingWriter;
use super::pseudonyms::Pseudonym;
use super::reopening_file::ReopeningFile;
use crate::algorithm::{BillingDay, Timestamp};
use crate::clock;
use crate::limiter::{Decision, Verdict};
use crate::llm::{MICROS_PER_DOLLAR, Prices, Tokens, Unit};
use crate::policy::{Caller, Limit};

/// Longer paths are cut, so that a few requests cannot fill the log's buffer.
const MAX_PATH: usize = 2048;
const MAX_MODEL: usize = 256;

#[derive(Clone, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    File(PathBuf),
}

pub struct AccessLog {
    sink: Arc<NonBlockingWriter>,
    metrics: Arc<Metrics>,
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
    would_refuse: Vec<String>,
    stated_costs: BTreeMap<String, u64>,
    costs: BTreeMap<String, u64>,
    llm: Option<LoggedCall>,
    request_id: String,
    trace_id: Option<String>,
    /// The address that the request was sent to.
    pub upstream: Option<String>,
}

/// A call to a model. A replay reads it back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedCall {
    pub model: String,
    pub tokens: Tokens,
    /// If the model has a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    dollars: Option<f64>,
    /// The upstream did not state these numbers.
    #[serde(default)]
    estimated: bool,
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
            would_refuse: Vec::new(),
            stated_costs: BTreeMap::new(),
            costs: BTreeMap::new(),
            llm: None,
            request_id: String::new(),
            trace_id: None,
            upstream: None,
        }
    }

    pub fn stated_cost(&mut self, limit: &Limit, cost: u64) {
        self.stated_costs.entry(limit.name().into()).or_insert(cost);
        self.final_cost(limit, cost);
    }

    pub fn final_cost(&mut self, limit: &Limit, cost: u64) {
        self.costs.get_mut(limit.name()).into_iter().for_each(|own| *own = cost);
    }

    pub fn cancel_costs(&mut self) {
        self.costs.clear();
    }

    pub fn set_ids(&mut self, request_id: String, headers: &HeaderMap) {
        let is_id = |id: &&str| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let parent = headers.get("traceparent").and_then(|parent| parent.to_str().ok());
        self.trace_id =
            parent.and_then(|parent| parent.split('-').nth(1)).filter(is_id).map(Into::into);
        self.request_id = request_id;
    }

    pub fn model_call(&mut self, model: &str, tokens: Tokens, estimated: bool, prices: &Prices) {
        let micros = prices.cost(Unit::Dollars, model, tokens);
        self.llm = Some(LoggedCall {
            model: model[..model.floor_char_boundary(MAX_MODEL)].into(),
            tokens,
            dollars: micros.map(|micros| micros as f64 / MICROS_PER_DOLLAR as f64),
            estimated,
        });
    }

    pub fn request(&mut self, host: &str, caller: &Caller) {
        self.host = host[..host.floor_char_boundary(MAX_PATH)].into();
        self.caller.clone_from(caller);
    }

    pub fn decision(&mut self, decision: &Decision<'_>) {
        let verdict = &decision.verdict;
        if !decision.identity.callers.others.is_empty() {
            self.caller.clone_from(main_caller(decision));
        }
        self.time = clock::now();
        if let Verdict::Admit { .. } = verdict {
            self.would_refuse =
                decision.shadow_denials().map(|limit| limit.name().into()).collect();
            let spent = decision.charges().filter(|(_, charge)| {
                !charge.check.is_slot()
                    && charge.result.status().is_some_and(|status| status.wait.is_none())
            });
            self.costs =
                spent.map(|(limit, charge)| (limit.name().into(), charge.check.cost)).collect();
        }
        self.verdict = match verdict {
            Verdict::Admit { delay, .. } if !delay.is_zero() => "delayed",
            Verdict::Admit { .. } => "allowed",
            Verdict::Refuse(..) => "refused",
            Verdict::Deny(_) => "denied",
            Verdict::Unavailable(_) => "unavailable",
        };
        let limit = verdict.limit();
        self.limit = limit.map(|limit| limit.name().into());
        let is_deciding = |own: &Limit| limit.is_some_and(|limit| limit.index == own.index);
        self.cost = decision
            .charges()
            .find(|(own, _)| is_deciding(own))
            .map(|(_, charge)| charge.check.cost);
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
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream: Option<&'a str>,
    request_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<&'a str>,
    #[serde(flatten)]
    caller: Pseudonym<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    billing_day: Option<BillingDay>,
    verdict: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<u64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    would_refuse: &'a [String],
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    stated_costs: &'a BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    costs: &'a BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    llm: Option<&'a LoggedCall>,
}

impl AccessLog {
    pub fn open(destination: &Destination, metrics: &Arc<Metrics>) -> io::Result<Self> {
        let sink = match destination {
            Destination::File(path) => {
                NonBlockingWriter::start("access", ReopeningFile::open(path.clone())?, metrics)?
            }
            Destination::Stdout => NonBlockingWriter::start("access", io::stdout(), metrics)?,
        };
        Ok(Self { sink, metrics: metrics.clone() })
    }

    pub fn write(&self, entry: &AccessEntry, route: &str, status: StatusCode) {
        let line = Line {
            time: format!("{:.6}", entry.time.on_calendar().unwrap_or_default()),
            duration_ms: entry.began.elapsed().as_micros() as f64 / 1000.0,
            method: entry.method.as_str(),
            host: &entry.host,
            path: &entry.path,
            status: status.as_u16(),
            route,
            upstream: entry.upstream.as_deref(),
            request_id: &entry.request_id,
            trace_id: entry.trace_id.as_deref(),
            costs: &entry.costs,
            caller: self.metrics.pseudonyms.of(&entry.caller),
            billing_day: entry.caller.billing_day,
            verdict: entry.verdict,
            limit: entry.limit.as_deref(),
            cost: entry.cost,
            would_refuse: &entry.would_refuse,
            stated_costs: &entry.stated_costs,
            llm: entry.llm.as_ref(),
        };
        let mut json = Vec::with_capacity(512);
        if serde_json::to_writer(&mut json, &line).is_ok() {
            json.push(b'\n');
            self.sink.push(&json);
        }
    }

    /// Why the last write failed, if it did.
    pub fn failure(&self) -> Option<String> {
        self.sink.failure()
    }

    pub fn flush(&self) {
        self.sink.flush();
    }
}
