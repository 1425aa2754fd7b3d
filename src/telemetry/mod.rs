//! Metrics and logs.

mod access;
mod decision;
mod family;
mod finding;
pub mod log;
mod metrics;
mod pseudonyms;
mod recorder;
mod sink;
mod tenants;
pub mod watch;

pub use access::{AccessEntry, AccessLog, Destination};
pub use decision::Decision;
pub use finding::{ByFinding, Finding};
pub use metrics::Metrics;
pub use pseudonyms::Privacy;
pub use recorder::{Recorder, RouteRecorder};
