//! A module for each table of the file: its shape as written, and the step that turns it into what
//! runs. The comments on fields are published in the JSON Schema.

pub mod admin;
pub mod bounds;
pub mod client;
pub mod cors;
pub mod decision_service;
pub mod events;
mod http_client;
pub mod identity;
mod jwt;
pub mod limits;
pub mod log;
mod lookup;
pub mod memory;
pub mod prices;
pub mod redis;
pub mod request_headers;
pub mod response;
pub mod routes;
pub mod tenants;
pub mod timeouts;
pub mod tls;
