//! Drives the limiter from logs, or from made-up traffic, on a clock of its own.
//!
//! `play.rs` takes each request from `read/` through the limits, and records it for each of them.
//! `what_if/` then tries other numbers on those recordings, and `report/` says what came of it.

mod callers;
mod coverage;
mod offline;
mod play;
pub mod read;
mod recording;
mod refusals;
pub mod report;
pub mod simulate;
mod stats;
mod timeline;
mod what_if;

pub use self::offline::OfflineLimiter;
pub use self::play::Replay;
