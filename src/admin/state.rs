//! What the admin port works with.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::api::{Problem, UpstreamAddress};
use super::audit::AuditLog;
use super::override_store::OverrideStore;
use crate::clock;
use crate::config::{AdminToken, suggest};
use crate::history::History;
use crate::limiter::Limiter;
use crate::policy::Limit;
use crate::store::StoreHandle;
use crate::store::persist::{SavedMap, Saver};
use crate::telemetry::top_callers::TopCallers;
use crate::telemetry::{AccessLog, Metrics};
use crate::usage::UsageStore;

/// What a reload can change.
pub struct AdminConfig {
    pub limiter: Arc<Limiter>,
    /// With none, the API is off.
    pub tokens: Vec<AdminToken>,
    pub digest: String,
}

impl AdminConfig {
    pub(super) fn limit_named(&self, name: &str) -> Result<&Limit, Problem> {
        let policy = &self.limiter.policy;
        policy.limit(name).ok_or_else(|| {
            let advice = suggest(name, policy.all_limits().map(Limit::name));
            Problem::new(StatusCode::NOT_FOUND, format!("there is no limit {name:?}; {advice}"))
        })
    }
}

/// What the admin port needs of the proxy.
pub trait UpstreamHealth: Send + Sync {
    /// Each upstream, with what is wrong with it, if anything.
    fn problems(&self) -> Vec<(String, Option<&'static str>)>;

    fn addresses(&self) -> Vec<UpstreamAddress>;

    /// Tries to connect to every upstream, or with `only_failing` to those that have a problem.
    fn probe(&self, only_failing: bool) -> BoxFuture<'_, ()>;
}

pub struct AdminParts {
    pub store: StoreHandle,
    pub metrics: Arc<Metrics>,
    pub top_callers: Arc<TopCallers>,
    pub access_log: Option<Arc<AccessLog>>,
    pub upstreams: Arc<dyn UpstreamHealth>,
    /// The first public listener, which names the instance.
    pub listen: Option<SocketAddr>,
    /// "proxy" and the protocols of the decision services, sorted.
    pub front_ends: Vec<&'static str>,
    pub saved_overrides: SavedMap,
    pub history: History,
    pub usage: Arc<UsageStore>,
}

pub struct Admin {
    /// `None` for the demo, which keeps nothing.
    pub saver: Option<Saver>,
    pub(super) config: ArcSwap<AdminConfig>,
    pub(super) store: StoreHandle,
    pub(super) metrics: Arc<Metrics>,
    pub(super) top_callers: Arc<TopCallers>,
    pub(super) access_log: Option<Arc<AccessLog>>,
    pub(super) upstreams: Arc<dyn UpstreamHealth>,
    pub(super) overrides: OverrideStore,
    pub(super) history: History,
    pub(super) usage: Arc<UsageStore>,
    pub(super) audit: AuditLog,
    pub(super) id: String,
    pub(super) name: String,
    pub(super) front_ends: Vec<&'static str>,
    /// In Unix seconds.
    pub(super) started: u64,
    pub(super) draining: AtomicBool,
    pub(super) health: Mutex<HealthState>,
}

#[derive(Default)]
pub(super) struct HealthState {
    /// The first line of the error, from a failed reload until a good one.
    pub reload_failure: Option<String>,
    /// A reload may have changed the credentials for Redis, and they have not worked yet.
    pub is_login_unproven: bool,
    pub login_failure: Option<String>,
    pub redis_latency: Option<Duration>,
    pub last_probe: Option<Instant>,
    pub last_report: Option<Instant>,
}

impl Admin {
    pub const SYNC_INTERVAL: Duration = Duration::from_secs(1);

    /// Returns once the fleet's overrides and blocks are in force here, if Redis can be reached.
    pub async fn start(config: AdminConfig, parts: AdminParts) -> Self {
        let AdminParts {
            store,
            metrics,
            top_callers,
            access_log,
            upstreams,
            listen,
            front_ends,
            saved_overrides,
            history,
            usage,
        } = parts;
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let random_id = || format!("{:016x}", fastrand::u64(..));
        let admin = Self {
            saver: None,
            config: ArcSwap::from_pointee(config),
            overrides: OverrideStore::new(store.clone(), saved_overrides),
            audit: AuditLog::new(history.clone(), store.clone()),
            history,
            usage,
            id: store.redis().map_or_else(random_id, |redis| redis.store.id.clone()),
            name: format!("{host}:{}", listen.map_or(0, |address| address.port())),
            front_ends,
            started: clock::now().unix_seconds(),
            store,
            metrics,
            top_callers,
            access_log,
            upstreams,
            draining: false.into(),
            health: Mutex::default(),
        };
        admin.sync().await;
        admin
    }

    /// Learns of others' overrides and blocks. To be called every [`Self::SYNC_INTERVAL`]. Failing
    /// leaves things as they were, and the outage is logged anyway.
    pub async fn sync(&self) {
        let _ = self.sync_overrides(&self.config()).await;
    }

    /// To be called every [`Self::SYNC_INTERVAL`].
    pub async fn sync_audit(&self) {
        let _ = self.audit.sync().await;
    }

    /// Takes the new config, or the first line of why there is none.
    pub fn on_reload(&self, result: Result<AdminConfig, String>) {
        self.metrics.reloaded(result.is_ok());
        let health = &mut *self.health.lock();
        health.is_login_unproven |= result.is_ok();
        health.reload_failure = result.map(|config| self.config.store(Arc::new(config))).err();
    }

    pub fn begin_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub(super) fn config(&self) -> Arc<AdminConfig> {
        self.config.load_full()
    }

    pub(super) async fn sync_overrides(&self, config: &AdminConfig) -> Result<(), Problem> {
        Ok(self.overrides.sync(&config.limiter, &config.digest).await?)
    }

    /// Puts an operator's change in force, and on the disk, before it is confirmed.
    pub(super) async fn commit(&self) -> Result<(), Problem> {
        let config = self.config();
        self.overrides.apply(&config.limiter, &config.digest);
        let Some(saver) = &self.saver else { return Ok(()) };
        saver.save().await;
        if saver.is_released() && self.store.redis().is_none() {
            let detail = "this process is stopping and would lose the change; send it again";
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
        }
        Ok(())
    }
}
