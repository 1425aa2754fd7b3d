//! A server from its start to its stop.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::BoxFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::listen::{self, AdminPort, Listener};
use super::records::Records;
use super::reload::Reloader;
use super::signals::StopSignals;
use super::state;
use super::systemd::{self, InheritedSockets};
use crate::admin::api::UpstreamAddress;
use crate::admin::{Admin, AdminConfig, AdminParts, UpstreamHealth};
use crate::algorithm::AdaptiveController;
use crate::clock;
use crate::config::{Config, StartupConfig, WatchedFiles};
use crate::history::History;
use crate::proxy::{Proxy, Workers};
use crate::store::persist::{SavedMaps, Saver, State};
use crate::store::redis::fallback::TICK;
use crate::store::{MemoryStore, SharedStore, StoreHandle, redis};
use crate::telemetry::log::Log;
use crate::telemetry::top_callers::TopCallers;
use crate::telemetry::{AccessLog, Metrics};

/// For telling Redis of unflushed usage, and that this instance is gone.
const SHUTDOWN_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// For telling Redis of usage before the last save, so that the next process does not tell it again.
const LAST_FLUSH: Duration = Duration::from_secs(1);
const TIDY_INTERVAL: Duration = Duration::from_secs(2);
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const RESOLVE_INTERVAL: Duration = Duration::from_secs(2);

/// What the command line adds to the config.
pub struct Options {
    /// The next start under the same name carries on from this one's state. `None` keeps nothing.
    pub name: Option<String>,
    pub admin_listen: Option<SocketAddr>,
    pub fresh: bool,
}

pub struct Server {
    pub addresses: Vec<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    server: StartupConfig,
    store: StoreHandle,
    name: String,
    saved: SavedMaps,
    proxy: Arc<Proxy>,
    workers: Workers,
    admin: Arc<Admin>,
    records: Arc<Records>,
    metrics: Arc<Metrics>,
    access_log: Option<Arc<AccessLog>>,
    stop: StopSignals,
    hangup: Signal,
    _log: Log,
}

impl Server {
    pub async fn start(config: Config, options: Options) -> anyhow::Result<Self> {
        let Config { server, rules, admin_tokens, webhook, digest, warnings, .. } = config;
        // This changes the environment, so it comes before any other thread.
        let mut inherited = InheritedSockets::claim()?;
        // fastrand seeds itself from the clock, so instances that start together could get one id.
        fastrand::seed(getrandom::u64().map_err(std::io::Error::other)?);
        let (stop, hangup) = (StopSignals::new()?, signal(SignalKind::hangup())?);
        let metrics = Arc::new(Metrics::new(&server.privacy)?);
        let log = Log::start(server.log_format, &metrics)?;
        for warning in warnings {
            warn!("{warning}");
        }
        metrics.max_keys.set(server.max_keys as i64);
        listen::claim_descriptors();

        // A start that fails on a port has then touched neither the state nor Redis.
        let listeners = listen::bind_public(&server, &mut inherited).await?;
        let admin_port =
            listen::bind_admin(options.admin_listen.or(server.admin_listen), &mut inherited)
                .await?;
        inherited.check_all_taken()?;

        let name = options.name.clone().unwrap_or_default();
        let state = match (options.name, &server.state_dir) {
            (Some(name), Some(dir)) => {
                Some(State::open(dir, &state::service(&name, &server, &rules))?)
            }
            (Some(_), None) => {
                warn!(
                    "there is no home folder, so nothing is kept through a restart; set state_dir"
                );
                None
            }
            (None, _) => None,
        };
        let saved = state.as_ref().map(|state| state.maps.clone()).unwrap_or_default();
        let shared_store = open_store(&server, &saved, &metrics).await?;
        let store = shared_store.clone().attach().await;
        let access_log =
            server.access_log.as_ref().map(|to| AccessLog::open(to, &metrics).map(Arc::new));
        let access_log =
            access_log.transpose().context("cannot open the file named by log.access")?;
        let top_callers = Arc::new(TopCallers::new(server.workers));
        let proxy = Proxy::new(
            rules,
            shared_store.clone(),
            metrics.clone(),
            access_log.clone(),
            top_callers.clone(),
            server.workers,
        );
        let proxy = Arc::new(proxy.await);
        let workers = Workers::start(&proxy).await?;

        let history = History::new(state.as_ref().map(State::folder), store.redis().is_some());
        let records =
            Arc::new(Records::start(&proxy, &history, &store, metrics.clone(), webhook).await);
        let parts = AdminParts {
            store: store.clone(),
            metrics: metrics.clone(),
            top_callers,
            access_log: access_log.clone(),
            upstreams: proxy.clone(),
            listen: listeners.first().map(|listener| listener.address),
            front_ends: server.front_ends(),
            saved_overrides: saved.overrides.clone(),
            history,
            usage: records.usage.clone(),
        };
        let mut admin = Admin::start(
            AdminConfig { limiter: proxy.limiter(), tokens: admin_tokens, digest },
            parts,
        )
        .await;
        // The saved notice of a reset has been acted on by now, and so clears none of these counts.
        if let Some(mut state) = state {
            state.restore_counts(&shared_store, options.fresh, clock::now());
            admin.saver = Some(Saver::start(state, shared_store)?);
        }
        let admin = Arc::new(admin);
        join_fleet(&store, &admin).await;
        let admin_address = admin_port.as_ref().map(|port| port.address);
        if let Some(port) = admin_port {
            serve_admin(admin.clone(), port)?;
        }

        let mut addresses = Vec::new();
        for Listener { address, socket, role } in listeners {
            workers.listen(socket, role.clone())?;
            addresses.push(address);
            info!(%address, workers = server.workers, "listening for {role}");
        }
        systemd::ready();
        Ok(Self {
            addresses,
            admin_address,
            server,
            store,
            name,
            saved,
            proxy,
            workers,
            admin,
            records,
            metrics,
            access_log,
            stop,
            hangup,
            _log: log,
        })
    }

    /// Serves until the process is told to stop, and then drains. `source` is the config's file,
    /// and all that was read with it.
    pub async fn wait(self, source: Option<(PathBuf, WatchedFiles)>) -> anyhow::Result<()> {
        let Self { server, store, name, saved, proxy, workers, admin, mut stop, hangup, .. } = self;
        let reloading = async {
            let Some((path, files)) = source else { return std::future::pending().await };
            let (proxy, admin, files) = (proxy.clone(), admin.clone(), Arc::new(files));
            Reloader {
                path,
                files,
                name,
                saved,
                server,
                proxy,
                admin,
                records: self.records.clone(),
            }
            .run(hangup)
            .await
        };
        let tidying = every(TIDY_INTERVAL, async || {
            proxy.tidy(clock::now()).await;
            self.metrics.connections.set(workers.connections() as i64);
        });
        let serving = async {
            stop.requested().await;
            admin.begin_draining();
            systemd::stopping();
            info!(connections = workers.connections(), "draining");
            let draining = async {
                tokio::join!(
                    workers.stop_taking_requests(),
                    leave_fleet(&store),
                    self.records.save_lookups()
                );
                release_state(&store, &admin).await;
                workers.drained().await;
            };
            tokio::select! {
                _ = timeout(proxy.timeouts().drain, draining) => {}
                () = stop.requested() => {}
            }
        };
        let background = async {
            match store.redis() {
                Some(redis) => redis.run_background().await,
                None => std::future::pending().await,
            }
        };
        let heartbeat_tick = if store.redis().is_some() { TICK } else { Admin::SYNC_INTERVAL };
        tokio::select! {
            () = serving => {}
            never = every(Admin::SYNC_INTERVAL, async || admin.sync().await) => match never {},
            never = every(Admin::RECOVERY_INTERVAL, async || admin.probe_failing().await) => match never {},
            never = every(heartbeat_tick, async || _ = admin.heartbeat().await) => match never {},
            never = every(Admin::SYNC_INTERVAL, async || admin.sync_audit().await) => match never {},
            never = self.records.run() => match never {},
            never = background => match never {},
            never = every(AdaptiveController::TICK, async || proxy.adapt()) => match never {},
            Err(error) = reloading => return Err(error),
            never = every(HEALTH_CHECK_INTERVAL, async || proxy.check_health().await) => match never {},
            never = tidying => match never {},
            never = every(RESOLVE_INTERVAL, async || proxy.resolve().await) => match never {},
        }

        let connections_cut = workers.connections();
        workers.cut().await;
        self.records.finish().await;
        if let Some(redis) = store.redis() {
            let _ = timeout(SHUTDOWN_FLUSH_TIMEOUT, async {
                tokio::join!(redis.finish_settling(), redis.leave())
            })
            .await;
        }
        release_state(&store, &admin).await;
        info!(connections_cut, "stopped");
        if let Some(log) = &self.access_log {
            log.flush();
        }
        Ok(())
    }
}

async fn every(interval: Duration, task: impl AsyncFn()) -> Infallible {
    loop {
        sleep(interval).await;
        task().await;
    }
}

/// This comes last, so that a start which fails does not make the others' shares smaller.
async fn join_fleet(store: &StoreHandle, admin: &Admin) {
    let has_joined = admin.heartbeat().await;
    if let Some(redis) = store.redis() {
        if !has_joined {
            warn!(
                instances = redis.fleet_size(),
                "starting without Redis; until it answers, shares go by the fleet's last known size \
                 or redis.expected_instances"
            );
        }
        // Redis would hand out again what the last process admitted and did not flush.
        redis.flush_now().await;
    }
    if let Some(saver) = &admin.saver {
        saver.save().await;
    }
}

async fn leave_fleet(store: &StoreHandle) {
    if let Some(redis) = store.redis() {
        let _ = timeout(LAST_FLUSH, redis.leave()).await;
    }
}

impl UpstreamHealth for Proxy {
    fn problems(&self) -> Vec<(String, Option<&'static str>)> {
        self.upstream_problems()
    }

    fn addresses(&self) -> Vec<UpstreamAddress> {
        let each = self.upstream_addresses().into_iter();
        each.map(|(upstream, address, problem)| UpstreamAddress {
            upstream,
            address,
            problem: problem.map(Into::into),
        })
        .collect()
    }

    fn probe(&self, only_failing: bool) -> BoxFuture<'_, ()> {
        Box::pin(self.probe_upstreams(only_failing))
    }
}

/// Lets a successor take over. What settles after this stays at its estimate.
async fn release_state(store: &StoreHandle, admin: &Admin) {
    let Some(saver) = admin.saver.as_ref().filter(|saver| !saver.is_released()) else { return };
    if let Some(redis) = store.redis() {
        let _ = timeout(LAST_FLUSH, redis.flush_now()).await;
    }
    saver.release().await;
    if let Some(redis) = store.redis().filter(|_| saver.failure().is_none()) {
        redis.drop_unflushed();
    }
}

fn serve_admin(admin: Arc<Admin>, port: AdminPort) -> anyhow::Result<()> {
    let AdminPort { address, socket } = port;
    let serve = move |socket: std::net::TcpListener| {
        tokio::spawn(admin.serve(socket.try_into()?));
        info!(%address, "serving metrics and health");
        anyhow::Ok(())
    };
    match socket {
        Some(socket) => serve(socket)?,
        None => {
            info!(%address, "the admin port will open once the last process has drained");
            tokio::spawn(async move { serve(listen::bind_when_free(address).await) });
        }
    }
    Ok(())
}

async fn open_store(
    server: &StartupConfig,
    saved: &SavedMaps,
    metrics: &Metrics,
) -> anyhow::Result<SharedStore> {
    let Some(settings) = server.redis.clone() else {
        return Ok(SharedStore::Memory(Arc::new(MemoryStore::new(server.max_keys))));
    };
    let address = settings.servers.to_string();
    let shared =
        redis::RedisStore::new(settings, server.max_keys, saved.fleet.clone(), metrics.registry())?;
    shared.verify().await.with_context(|| format!("{address} turned us away"))?;
    Ok(SharedStore::Redis(Arc::new(shared)))
}
