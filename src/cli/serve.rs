//! Starts the parts of a server and keeps them running.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use socket2::{Domain, Socket, Type};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{info, warn};

use crate::admin::Admin;
use crate::clock;
use crate::config::{Config, Server};
use crate::proxy::{Proxy, Workers};
use crate::store::{Backend, Memory, redis};
use crate::telemetry::{Metrics, log};

const DEFAULT_ADMIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8081));
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
const TIDY_INTERVAL: Duration = Duration::from_secs(2);

pub struct Running {
    pub addresses: Vec<SocketAddr>,
    pub admin_address: Option<SocketAddr>,
    proxy: Arc<Proxy>,
    terminate: Signal,
    interrupt: Signal,
}

impl Running {
    pub async fn start(Config { server, rules, warnings }: Config) -> anyhow::Result<Self> {
        log::init(server.log_format);
        for warning in warnings {
            warn!("{warning}");
        }
        let (terminate, interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let metrics = Arc::new(Metrics::new()?);
        let backend = open_store(&server, &metrics).await?;
        let proxy = Arc::new(Proxy::new(rules, backend, metrics.clone(), server.workers));
        let workers = Workers::start(&proxy).await?;

        let mut addresses = Vec::new();
        for &address in &server.listen {
            let listener = bind(address, &server.listen)
                .with_context(|| format!("cannot listen on {address}"))?;
            addresses.push(listener.local_addr()?);
            workers.listen(listener)?;
        }
        let admin = bind_admin(server.admin_listen)?;
        let admin_address = admin.as_ref().map(TcpListener::local_addr).transpose()?;
        if let Some((listener, address)) = admin.zip(admin_address) {
            tokio::spawn(Arc::new(Admin { metrics }).serve(listener.try_into()?));
            info!(%address, "serving metrics and health");
        }
        for address in &addresses {
            info!(%address, workers = server.workers, "listening");
        }
        Ok(Self { addresses, admin_address, proxy, terminate, interrupt })
    }

    /// Returns when the process is told to stop.
    pub async fn wait(mut self) -> anyhow::Result<()> {
        let mut tidy = tokio::time::interval(TIDY_INTERVAL);
        loop {
            tokio::select! {
                _ = tidy.tick() => self.proxy.tidy(clock::now()),
                _ = self.terminate.recv() => return Ok(()),
                _ = self.interrupt.recv() => return Ok(()),
            }
        }
    }
}

async fn open_store(server: &Server, metrics: &Metrics) -> anyhow::Result<Backend> {
    let Some(settings) = server.redis.clone() else {
        return Ok(Backend::Memory(Arc::new(Memory::new(server.max_keys))));
    };
    let address = settings.server.addr().to_string();
    let shared = redis::Shared::new(settings, server.max_keys, metrics.registry())?;
    shared.verify().await.with_context(|| format!("Redis at {address} turned us away"))?;
    Ok(Backend::Redis(Arc::new(shared)))
}

/// A second instance on one machine should not fail over a port that nobody asked for.
fn bind_admin(configured: Option<SocketAddr>) -> anyhow::Result<Option<TcpListener>> {
    let address = configured.unwrap_or(DEFAULT_ADMIN);
    match bind(address, &[]) {
        Err(error) if configured.is_none() => {
            warn!(%address, %error, "no metrics or health checks; set admin.listen to a free port");
            Ok(None)
        }
        bound => {
            bound.map(Some).with_context(|| format!("cannot listen on {address} (admin.listen)"))
        }
    }
}

fn bind(address: SocketAddr, siblings: &[SocketAddr]) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        // `[::]` takes IPv4 too, unless that has a listener of its own.
        let taken = |other: &SocketAddr| other.is_ipv4() && other.port() == address.port();
        socket.set_only_v6(siblings.iter().any(taken))?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
