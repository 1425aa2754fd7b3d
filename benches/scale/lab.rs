//! What every part starts from: the cores, an upstream, and the build to measure.

use std::panic;
use std::path::{Path, PathBuf};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::common::machine::{self, Cores};
use crate::common::nginx;
use crate::common::server::Server;
use crate::common::tidegate::{Launch, Tidegate};

pub const MB: f64 = 1e6;

/// A limit for each address that no part reaches, and whose keys stay live for a minute.
pub const ROOMY_LIMIT: &str = "[limits.per-ip]\nrate = '1/min'\nburst = 10000000\n";

pub struct Lab {
    pub cores: Cores,
    pub build: PathBuf,
    upstream: Server,
}

impl Lab {
    pub fn open(build: &Path) -> Result<Self> {
        machine::require(machine::BASIC_TOOLS)?;
        let cores = machine::prepare()?;
        let upstream = nginx::upstream(&cores.others)?;
        Ok(Self { cores, build: build.into(), upstream })
    }

    pub fn tidegate(&self, redis: Option<&Server>, tables: &str) -> Result<Tidegate> {
        let Self { cores, build, upstream } = self;
        Launch { build, pin: &cores.proxy, workers: 1, upstream, redis, identity: None }
            .start(tables)
    }
}

/// Polls until `is_done`, or until `patience` has run out. Returns how long that took.
pub fn wait_until(
    patience: Duration,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<Duration> {
    let started = Instant::now();
    while !is_done()? && started.elapsed() < patience {
        thread::sleep(Duration::from_millis(10));
    }
    Ok(started.elapsed())
}

/// Runs `work`, and meanwhile calls `watch` at each `interval`. Returns what they both found.
pub fn watching<T: Send, S>(
    work: impl FnOnce() -> Result<T> + Send,
    interval: Duration,
    mut watch: impl FnMut() -> Result<S>,
) -> Result<(T, Vec<S>)> {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        let mut samples = Vec::new();
        while !worker.is_finished() {
            samples.push(watch()?);
            thread::sleep(interval);
        }
        Ok((join(worker)?, samples))
    })
}

pub fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}
