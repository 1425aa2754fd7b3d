//! Metrics and logs.

mod access;
pub mod log;
mod metrics;
mod recorder;
mod sink;

pub use access::{AccessEntry, AccessLog, AccessSettings};
pub use metrics::Metrics;
pub use recorder::{Recorder, RouteRecorder};
