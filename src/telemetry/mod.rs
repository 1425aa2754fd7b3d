//! Metrics and logs.

pub mod log;
mod metrics;
mod recorder;

pub use metrics::Metrics;
pub use recorder::{Recorder, RouteRecorder};
