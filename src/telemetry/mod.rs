//! Metrics and logs.

mod access_log;
mod builder;
mod limit_result;
pub mod log;
mod metrics;
mod models;
mod nonblocking_writer;
mod pseudonyms;
mod recorder;
mod reopening_file;
mod tenants;
pub mod top_callers;

pub use access_log::{AccessEntry, AccessLog, Destination, LoggedCall};
pub use limit_result::{ByResult, LimitResult};
pub use metrics::Metrics;
pub use pseudonyms::Privacy;
pub use recorder::{Recorder, RouteRecorder};
