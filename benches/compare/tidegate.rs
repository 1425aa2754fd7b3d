//! Tidegate with one worker and otherwise default settings.

use std::net::SocketAddr;
use std::path::{self, Path};

use anyhow::{Result, ensure};

use crate::loopback;
use crate::machine::Core;
use crate::server::Server;

const FALLBACK_METRIC: &str = "tidegate_fallback_decisions_total";

#[derive(Clone, Copy)]
pub enum Store {
    Memory,
    Redis,
}

pub fn start(
    core: Core,
    build: &Path,
    upstream: &Server,
    redis: Option<&Server>,
    burst: u32,
) -> Result<(Server, Admin)> {
    let [listen, admin] = loopback::free_addresses()?;
    let mut config = format!(
        include_str!("tidegate.toml.in"),
        listen = listen,
        upstream = upstream.address,
        admin = admin,
        burst = burst,
    );
    if let Some(redis) = redis {
        config += &format!("\n[redis]\nurl = \"redis://{}\"\n", redis.address);
    }

    let server = Server::start(
        core.command(path::absolute(build)?)?.args(["run", "-c", "tidegate.toml"]),
        &[("tidegate.toml", &config)],
        listen,
        || loopback::get(admin, "/readyz").is_ok(),
    )?;
    Ok((server, Admin(admin)))
}

/// A running Tidegate's admin port.
#[derive(Clone, Copy)]
pub struct Admin(SocketAddr);

impl Admin {
    /// A decision made without Redis is cheaper than the one that we mean to measure.
    pub fn require_no_fallback(self) -> Result<()> {
        let metrics = loopback::get(self.0, "/metrics")?;
        for series in metrics.lines().filter(|line| line.starts_with(FALLBACK_METRIC)) {
            let count: f64 = series.rsplit(' ').next().unwrap_or_default().parse()?;
            ensure!(count == 0.0, "some decisions came from the fallback: {series}");
        }
        Ok(())
    }
}
