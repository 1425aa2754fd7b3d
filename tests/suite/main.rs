//! Every integration test, in one binary. The servers are real, and each test starts its own.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod access_log;
mod admin_api;
mod algorithms;
mod bounds;
mod callers;
mod cluster;
mod commands;
mod concurrency;
mod config_errors;
mod cors;
mod costs;
mod dashboard;
mod documents;
mod drills;
mod explain;
mod faults;
mod forwarding;
mod grpc;
mod instances;
mod lifecycle;
mod limits;
mod lookup;
mod metrics;
mod naming;
mod nginx;
mod operating;
mod outages;
mod parsers;
mod policies;
mod prometheus;
mod protection;
mod proxy_protocol;
mod queues;
mod redis_access;
mod replay;
mod rollout;
mod routing;
mod scopes;
mod shares;
mod sharing;
mod simulate;
mod stored;
mod support;
mod timelines;
mod tokens;
mod versions;
mod websocket;
mod wording;
