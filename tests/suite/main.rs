//! Every integration test, in one binary. The servers are real, and each test starts its own.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod architecture;
mod bodies;
mod commands;
mod config;
mod decision;
mod docs;
mod gateways;
mod identity;
mod limits;
mod llm;
mod operating;
mod parsers;
mod plans;
mod proxy;
mod redis;
mod simulation;
mod support;
mod timelines;
