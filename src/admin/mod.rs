//! The admin port: health, metrics, the API and the dashboard.
//!
//! `api` lists the endpoints. `status`, `inspect`, `reset`, `overrides` and `usage` answer them, from
//! what instances share through `instance_registry`, `override_store` and `audit`.

pub mod api;
mod audit;
mod auth;
mod caller_query;
mod dashboard;
mod health;
mod inspect;
mod instance_registry;
mod instance_report;
mod override_store;
mod overrides;
mod reset;
mod reset_scope;
mod server;
mod state;
mod status;
mod usage;

pub use self::state::{Admin, AdminConfig, AdminParts, UpstreamHealth};
