//! Tidegate, a rate-limiting reverse proxy.
//!
//! This library is the inside of the `tidegate` program and makes no promise of a stable API.
//! `docs/architecture.md` is the map; `proxy` has the function that handles a request.

mod admin;
pub mod algorithm;
pub mod body;
pub mod cli;
pub mod clock;
pub mod config;
pub mod decision_service;
pub mod events;
mod files;
mod grpc;
pub mod history;
mod http_client;
pub mod identity;
pub mod limiter;
pub mod llm;
pub mod policy;
pub mod proxy;
pub mod replay;
mod server;
pub mod store;
mod telemetry;
mod tls;
pub mod usage;
