//! Reloads the config on SIGHUP, and when its files change.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use crate::config::{Config, Files, Server};
use crate::proxy::Proxy;
use crate::telemetry::Metrics;

const POLL: Duration = Duration::from_millis(500);
/// A file that is being written can be valid and yet lack its last limits, so it has to stay the
/// same for this long.
const SETTLE: Duration = Duration::from_millis(100);

pub struct Reloader {
    pub path: PathBuf,
    pub files: Arc<Files>,
    /// What the process was started with.
    pub server: Server,
    pub proxy: Arc<Proxy>,
    pub metrics: Arc<Metrics>,
}

impl Reloader {
    pub async fn run(mut self, mut hangup: Signal) -> anyhow::Result<Infallible> {
        loop {
            if timeout(POLL, hangup.recv()).await.is_ok() || self.has_settled_change().await? {
                self.reload().await?;
            }
        }
    }

    async fn has_settled_change(&self) -> anyhow::Result<bool> {
        let look = || {
            let files = self.files.clone();
            spawn_blocking(move || files.change())
        };
        let Some(change) = look().await? else { return Ok(false) };
        sleep(SETTLE).await;
        Ok(look().await? == Some(change))
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        self.files = Arc::default();
        let (path, files) = (self.path.clone(), self.files.clone());
        match spawn_blocking(move || Config::load(&path, &files)).await? {
            Ok(Config { server, rules, warnings }) => {
                self.proxy.reload(rules).await;
                for warning in warnings {
                    warn!("{warning}");
                }
                for setting in self.server.differences(&server) {
                    warn!(setting, "this change needs a restart, and is not in effect");
                }
                self.metrics.reloaded(true);
                info!("reloaded the config");
            }
            Err(error) => {
                self.metrics.reloaded(false);
                error!("the new config is not valid, so the old one stays\n{error}");
            }
        }
        Ok(())
    }
}
