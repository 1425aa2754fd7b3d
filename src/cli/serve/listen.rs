//! Listening sockets, and the descriptors to serve them with.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tracing::warn;

use crate::config::Server;
use crate::proxy::Scheme;

pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8081));
/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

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
    pub scheme: Scheme,
}

pub fn bind_public(server: &Server) -> anyhow::Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for (scheme, addresses) in [(Scheme::Http, &server.listen), (Scheme::Https, &server.tls_listen)]
    {
        for &address in addresses {
            let socket =
                bind(address, addresses).with_context(|| format!("cannot listen on {address}"))?;
            listeners.push(Listener { address: socket.local_addr()?, socket, scheme });
        }
    }
    Ok(listeners)
}

/// A second instance on one machine should not fail over a port that nobody asked for.
pub fn bind_admin(configured: Option<SocketAddr>) -> anyhow::Result<Option<TcpListener>> {
    let address = configured.unwrap_or(DEFAULT_ADMIN);
    match bind(address, &[]) {
        Err(error) if configured.is_none() => {
            warn!(%address, %error, "no admin port; set admin.listen to a free one");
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
