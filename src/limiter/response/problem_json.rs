//! A problem as an RFC 9457 document.

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use quick_cache::sync::Cache;
use serde::Serialize;

use super::Problem;
use crate::algorithm::{Algorithm, Quota};
use crate::clock;
use crate::limiter::RateLimitInfo;
use crate::policy::Limit;

const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";
const REDUCED_CAPACITY: &str =
    "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity";

/// Keeps the documents of recent refusals, since a flood gets the same few again and again.
pub struct ProblemBodyCache {
    documentation: Option<String>,
    refusals: Cache<Refusal, Bytes>,
}

/// All that a refusal's document depends on, under one config.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Refusal {
    limit: usize,
    /// Never empty: on some processors, comparing two empty lists takes 200 ns.
    also_exceeded: Option<Vec<usize>>,
    quota: Quota,
    window: Duration,
    retry_after: Option<u64>,
}

impl ProblemBodyCache {
    const KEPT: usize = 1024;

    pub fn new(documentation: Option<String>) -> Self {
        Self { documentation, refusals: Cache::new(Self::KEPT) }
    }

    pub fn of(&self, problem: &Problem<'_>) -> Bytes {
        let write = || Bytes::from(problem.json(self.documentation.as_deref()));
        let Some(RateLimitInfo { limit, quota, .. }) = problem.exceeded() else {
            return write();
        };
        let (window, retry_after) = (window(quota), problem.retry_after());
        let others = &problem.also_exceeded;
        let also_exceeded =
            (!others.is_empty()).then(|| others.iter().map(|limit| limit.index).collect());
        let refusal = Refusal { limit: limit.index, also_exceeded, quota, window, retry_after };
        self.refusals.get(&refusal).unwrap_or_else(|| {
            let document = write();
            self.refusals.insert(refusal, document.clone());
            document
        })
    }
}

#[derive(Serialize)]
struct Details<'a> {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    detail: &'a str,
    error: &'static str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
    #[serde(flatten)]
    numbers: Option<Numbers<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    documentation: Option<&'a str>,
}

#[derive(Serialize)]
struct Numbers<'a> {
    limit: u64,
    /// A limit on concurrency has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<String>,
    burst: u64,
    #[serde(rename = "violated-policies")]
    violated_policies: Vec<&'a str>,
}

impl Problem<'_> {
    pub fn json(&self, documentation: Option<&str>) -> Vec<u8> {
        let (status, error, detail) = (self.status, self.error, self.detail());
        let (r#type, numbers) = match self.exceeded() {
            Some(RateLimitInfo { limit, quota, .. }) => {
                let numbers = Numbers {
                    limit: quota.rate().count(),
                    window: (quota.algorithm() != Algorithm::Concurrency)
                        .then(|| format!("{}s", window(quota).as_secs_f64())),
                    burst: quota.burst(),
                    violated_policies: [&limit]
                        .into_iter()
                        .chain(&self.also_exceeded)
                        .map(|own| own.name())
                        .collect(),
                };
                let overloaded = status == StatusCode::SERVICE_UNAVAILABLE;
                (if overloaded { REDUCED_CAPACITY } else { QUOTA_EXCEEDED }, Some(numbers))
            }
            None => ("about:blank", None),
        };
        let details = Details {
            r#type,
            title: status.canonical_reason().unwrap_or("Refused"),
            status: status.as_u16(),
            detail: &detail,
            error,
            message: &detail,
            retry_after: self.retry_after(),
            numbers,
            policy: self.limit.map(Limit::name),
            documentation: self.limit.and(documentation),
        };
        let mut json = Vec::with_capacity(512);
        // Strings and integers always serialise.
        let _ = serde_json::to_writer(&mut json, &details);
        json.push(b'\n');
        json
    }
}

fn window(quota: Quota) -> Duration {
    if !quota.rate().is_monthly() {
        return quota.rate().period();
    }
    let month = quota.window_at(clock::now());
    month.end.since(month.start)
}
