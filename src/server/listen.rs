//! Listening sockets, and the descriptors to serve them with.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::Request;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::systemd::InheritedSockets;
use crate::config::StartupConfig;
use crate::http_client::HttpClient;
use crate::proxy::{Role, Scheme};
use crate::tls::Authorities;

pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8081));
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// A process that has just been told to stop closes its listeners within this time.
const CLOSING_TIME: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(20);

/// The soft limit is often 1,024, for the sake of `select`, which we do not use.
pub fn claim_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        warn!(%error, limit = limit.current, "cannot raise the limit on open files");
    }
}

pub struct Listener {
    /// With the port that the system chose, if the config left that to it.
    pub address: SocketAddr,
    pub socket: TcpListener,
    pub role: Role,
}

pub async fn bind_public(
    server: &StartupConfig,
    inherited: &mut InheritedSockets,
) -> anyhow::Result<Vec<Listener>> {
    let (mut listeners, deadline) = (Vec::new(), Instant::now() + CLOSING_TIME);
    let proxy = [(Scheme::Http, &server.listen), (Scheme::Https, &server.tls_listen)];
    let proxy = proxy.into_iter().flat_map(|(scheme, addresses)| {
        addresses.iter().map(move |&address| (Role::Proxy(scheme), address, &addresses[..]))
    });
    let services = server.decision_services.iter();
    let services = services
        .map(|service| (Role::Decision(Arc::new(service.clone())), service.listen, &[][..]));
    for (role, address, siblings) in proxy.chain(services) {
        let socket = loop {
            match inherited.take(address).map_or_else(|| bind(address, siblings), Ok) {
                Err(error) if is_taken(&error) && Instant::now() < deadline => sleep(POLL).await,
                bound => break bound.with_context(|| format!("cannot listen on {address}"))?,
            }
        };
        listeners.push(Listener { address: socket.local_addr()?, socket, role });
    }
    Ok(listeners)
}

pub struct AdminPort {
    pub address: SocketAddr,
    /// `None` while a Tidegate that is draining still has the port.
    pub socket: Option<TcpListener>,
}

pub async fn bind_admin(
    configured: Option<SocketAddr>,
    inherited: &mut InheritedSockets,
) -> anyhow::Result<Option<AdminPort>> {
    let address = configured.unwrap_or(DEFAULT_ADMIN);
    let mut bound = inherited.take(address).map_or_else(|| bind(address, &[]), Ok);
    if bound.as_ref().is_err_and(is_taken) {
        if is_draining(address).await {
            return Ok(Some(AdminPort { address, socket: None }));
        }
        // It may have exited just now.
        bound = bind(address, &[]);
    }
    match bound {
        Ok(socket) => Ok(Some(AdminPort { address: socket.local_addr()?, socket: Some(socket) })),
        // A second instance on one machine should not fail over a port that nobody asked for.
        Err(error) if configured.is_none() => {
            warn!(%address, %error, "no admin port; set admin.listen to a free one");
            Ok(None)
        }
        Err(error) => {
            Err(error).with_context(|| format!("cannot listen on {address} (admin.listen)"))
        }
    }
}

pub async fn bind_when_free(address: SocketAddr) -> TcpListener {
    loop {
        match bind(address, &[]) {
            Ok(socket) => return socket,
            Err(_) => sleep(POLL).await,
        }
    }
}

async fn is_draining(admin: SocketAddr) -> bool {
    let ask = async {
        let request =
            Request::get(format!("http://{}/readyz", reachable(admin))).body(Bytes::new())?;
        HttpClient::new(&Authorities::default(), CLOSING_TIME)?.fetch(request).await
    };
    ask.await.is_ok_and(|response| response.body() == "draining\n")
}

/// A server that listens on every address is called on loopback.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}

fn is_taken(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::AddrInUse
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
