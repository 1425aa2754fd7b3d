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
mod commands;
mod concurrency;
mod config_errors;
mod cors;
mod costs;
mod dashboard;
mod documents;
mod explain;
mod faults;
mod forwarding;
mod grpc;
mod lifecycle;
mod limits;
mod lookup;
mod metrics;
mod nginx;
mod operating;
mod outages;
mod parsers;
mod policies;
mod prometheus;
mod protection;
mod proxy_protocol;
mod queues;
mod replay;
mod rollout;
mod routing;
mod sharing;
mod simulate;
mod support;
mod timelines;
mod tokens;
mod versions;
mod websocket;
mod wording;
