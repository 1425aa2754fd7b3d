//! The operator's log, on standard error.

use std::io::{self, IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::Metrics;
use super::nonblocking_writer::NonBlockingWriter;
use crate::clock;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Writes out the last lines when it is dropped.
pub struct Log(Arc<NonBlockingWriter>);

impl Log {
    /// `RUST_LOG` chooses the level.
    pub fn start(format: Format, metrics: &Metrics) -> io::Result<Self> {
        let sink = NonBlockingWriter::start("main", stderr(), metrics)?;
        let filter =
            EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
        // Libraries warn of what clients send them, so their lines are only for debugging.
        let is_debugging = filter.max_level_hint() > Some(LevelFilter::INFO);
        let own_lines =
            filter_fn(move |line| is_debugging || line.target().starts_with("tidegate"));
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_target(false)
            .with_writer(sink.clone());
        match format {
            Format::Text => log.with_ansi(stderr().is_terminal()).finish().with(own_lines).init(),
            Format::Json => log.json().flatten_event(true).finish().with(own_lines).init(),
        }
        Ok(Self(sink))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.0.flush();
    }
}

/// Lets a line that requests can provoke into the log once a second.
#[derive(Debug, Default)]
pub struct Throttle(AtomicU64);

impl Throttle {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn allows(&self) -> bool {
        let second = clock::now().unix_seconds();
        self.0.swap(second, Relaxed) != second
    }
}
