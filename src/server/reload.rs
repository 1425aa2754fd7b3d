//! Reloads the config on SIGHUP, and when its files change.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};

use super::records::Records;
use super::{state, systemd};
use crate::admin::{Admin, AdminConfig};
use crate::config::{Config, StartupConfig, WatchedFiles};
use crate::proxy::Proxy;
use crate::store::persist::SavedMaps;

const POLL: Duration = Duration::from_millis(500);
/// A file that is being written can be valid and yet lack its last limits, so it has to stay the
/// same for this long.
const SETTLE: Duration = Duration::from_millis(100);

pub struct Reloader {
    pub path: PathBuf,
    pub files: Arc<WatchedFiles>,
    /// What the saved state is known by.
    pub name: String,
    pub saved: SavedMaps,
    /// What the process was started with.
    pub server: StartupConfig,
    pub proxy: Arc<Proxy>,
    pub admin: Arc<Admin>,
    pub records: Arc<Records>,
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
        systemd::reloading();
        self.files = Arc::default();
        let (path, files) = (self.path.clone(), self.files.clone());
        match spawn_blocking(move || Config::load(&path, &files)).await? {
            Ok(Config { server, mut rules, admin_tokens, webhook, digest, warnings, .. }) => {
                // Nothing else holds a limiter that has just been loaded.
                if let Some(limiter) = Arc::get_mut(&mut rules.limiter) {
                    limiter.inherit(&self.proxy.limiter());
                }
                self.saved.set_service(&state::service(&self.name, &self.server, &rules));
                self.records.webhook.store(webhook.map(Arc::new));
                self.proxy.reload(rules).await;
                if let Some((running, reloaded)) =
                    self.server.redis.as_ref().zip(server.redis.as_ref())
                {
                    running.reload_credentials(reloaded);
                }
                for warning in warnings {
                    warn!("{warning}");
                }
                for setting in self.server.differences(&server) {
                    warn!(setting, "this change needs a restart, and is not in effect");
                }
                self.admin.on_reload(Ok(AdminConfig {
                    limiter: self.proxy.limiter(),
                    tokens: admin_tokens,
                    digest,
                }));
                systemd::ready();
                info!("reloaded the config");
            }
            Err(error) => {
                self.admin.on_reload(Err(error.summary()));
                systemd::reload_failed(&error.summary());
                error!("the new config is not valid, so the old one stays\n{error}");
            }
        }
        Ok(())
    }
}
