//! Starts the parts of a server, keeps them running, and drains them.

mod listen;
mod reload;
mod shelves;
mod stop;

use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

pub use self::listen::DEFAULT_ADMIN;
use self::listen::Listener;
use self::reload::Reloader;
use self::shelves::Shelves;
use self::stop::Stop;
use crate::admin::Admin;
use crate::algorithm::Dial;
use crate::clock;
use crate::config::{Config, Files, Server};
use crate::proxy::{Proxy, Scheme, Workers};
use crate::store::{Backend, Counts, Memory, Store, redis};
use crate::telemetry::log::Log;
use crate::telemetry::{AccessLog, Metrics};

/// For telling Redis what is still owed, and that this instance is gone.
const FAREWELL: Duration = Duration::from_secs(2);
const TIDY_INTERVAL: Duration = Duration::from_secs(2);
const RESOLVE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Running {
    pub addresses: Vec<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    server: Server,
    store: Store,
    counts: Option<Arc<Counts>>,
    proxy: Arc<Proxy>,
    workers: Workers,
    admin: Arc<Admin>,
    stop: Stop,
    hangup: Signal,
    _log: Log,
}

impl Running {
    /// The next start under the same `name` carries on from this one's counts.
    pub async fn start(config: Config, name: Option<&str>) -> anyhow::Result<Self> {
        let Config { server, rules, warnings } = config;
        let (stop, hangup) = (Stop::new()?, signal(SignalKind::hangup())?);
        let metrics = Arc::new(Metrics::new(&server.privacy)?);
        let log = Log::start(server.log_format, &metrics)?;
        for warning in warnings {
            warn!("{warning}");
        }
        metrics.max_keys.set(server.max_keys as i64);
        listen::claim_descriptors();

        let shelves = Shelves::of(&server, name);
        let backend = open_store(&server, &shelves, &metrics).await?;
        let store = backend.clone().attach().await;
        if let Store::Redis(client) = &store {
            client.join().await;
        }
        let access_log =
            server.access_log.as_ref().map(|settings| AccessLog::open(settings, &metrics));
        let access_log =
            access_log.transpose().context("cannot open the file named by log.access")?;
        let proxy = Proxy::new(rules, backend.clone(), metrics.clone(), access_log, server.workers);
        let proxy = Arc::new(proxy.await);
        let workers = Workers::start(&proxy).await?;

        let listeners = listen::bind_public(&server)?;
        let first = listeners.first().map(|listener| listener.address);
        let admin =
            Admin::start(proxy.clone(), store.clone(), shelves.for_decrees(), metrics, first);
        let admin = Arc::new(admin.await);
        let admin_listener = listen::bind_admin(server.admin_listen)?;
        let admin_address = admin_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        // Restoring uses the file up, so it comes after whatever may stop the start.
        let counts = shelves.instance.map(|shelf| Arc::new(Counts::new(backend, shelf)));
        if let Some(counts) = &counts {
            counts.restore(clock::now());
        }
        if let Some((listener, address)) = admin_listener.zip(admin_address) {
            tokio::spawn(admin.clone().serve(listener.try_into()?));
            info!(%address, "serving metrics and health");
        }

        let mut addresses = Vec::new();
        for Listener { address, socket, scheme } in listeners {
            workers.listen(socket, scheme)?;
            addresses.push(address);
            let over = if scheme == Scheme::Https { "HTTPS" } else { "HTTP" };
            info!(%address, workers = server.workers, "listening for {over}");
        }
        Ok(Self {
            addresses,
            admin_address,
            server,
            store,
            counts,
            proxy,
            workers,
            admin,
            stop,
            hangup,
            _log: log,
        })
    }

    /// Serves until the process is told to stop, and then drains. `source` is the config's file,
    /// and all that was read with it.
    pub async fn wait(self, source: Option<(PathBuf, Files)>) -> anyhow::Result<()> {
        let Self { server, store, counts, proxy, workers, admin, mut stop, hangup, .. } = self;
        let reloading = async {
            let Some((path, files)) = source else { return std::future::pending().await };
            let (proxy, metrics) = (proxy.clone(), admin.metrics.clone());
            Reloader { path, files: Arc::new(files), server, proxy, metrics }.run(hangup).await
        };
        let tidying = every(TIDY_INTERVAL, async || {
            proxy.tidy(clock::now()).await;
            admin.metrics.connections.set(workers.connections() as i64);
        });
        let serving = async {
            stop.requested().await;
            admin.begin_draining();
            // A successor can start once the listeners close, and SIGKILL may end the drain.
            save(counts.clone()).await;
            info!(connections = workers.connections(), "draining");
            tokio::select! {
                _ = timeout(proxy.timeouts().drain, workers.drain()) => {}
                () = stop.requested() => {}
            }
        };
        let housekeeping = async {
            if let Store::Redis(client) = &store {
                client.keep_house().await;
            }
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            () = serving => {}
            never = every(Admin::SYNC_INTERVAL, async || admin.sync().await) => match never {},
            never = housekeeping => match never {},
            never = every(Dial::TICK, async || proxy.adapt()) => match never {},
            Err(error) = reloading => return Err(error),
            never = tidying => match never {},
            never = every(RESOLVE_INTERVAL, async || proxy.resolve().await) => match never {},
        }

        let connections_cut = workers.connections();
        workers.cut().await;
        if let Store::Redis(client) = &store {
            let _ = timeout(FAREWELL, async { tokio::join!(client.leave(), admin.leave()) }).await;
        }
        save(counts).await;
        info!(connections_cut, "stopped");
        if let Some(log) = proxy.access_log() {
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

async fn save(counts: Option<Arc<Counts>>) {
    if let Some(counts) = counts {
        let _ = spawn_blocking(move || counts.save()).await;
    }
}

async fn open_store(
    server: &Server,
    shelves: &Shelves,
    metrics: &Metrics,
) -> anyhow::Result<Backend> {
    let Some(settings) = server.redis.clone() else {
        return Ok(Backend::Memory(Arc::new(Memory::new(server.max_keys))));
    };
    let address = settings.servers.to_string();
    let shelf = shelves.fleet.clone().unwrap_or_default();
    let shared = redis::Shared::new(settings, server.max_keys, shelf, metrics.registry())?;
    shared.verify().await.with_context(|| format!("{address} turned us away"))?;
    Ok(Backend::Redis(Arc::new(shared)))
}
