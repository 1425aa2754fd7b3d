//! Every integration test, in one binary. The servers are real, and each test starts its own.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod access_log;
mod bounds;
mod callers;
mod commands;
mod config_errors;
mod cors;
mod documents;
mod faults;
mod forwarding;
mod grpc;
mod lifecycle;
mod limits;
mod metrics;
mod outages;
mod parsers;
mod proxy_protocol;
mod routing;
mod sharing;
mod support;
mod timelines;
mod versions;
mod websocket;
