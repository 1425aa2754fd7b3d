//! Every integration test, in one binary. The servers are real, and each test starts its own.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod callers;
mod commands;
mod config_errors;
mod documents;
mod forwarding;
mod limits;
mod metrics;
mod outages;
mod sharing;
mod support;
mod timelines;
