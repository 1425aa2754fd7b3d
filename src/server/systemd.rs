//! Socket activation, and what systemd is told. Without systemd, none of this does anything.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, bail};
use listenfd::ListenFd;
use sd_notify::NotifyState;

/// The listening sockets that this process was started with.
pub struct InheritedSockets(Vec<(SocketAddr, TcpListener)>);

impl InheritedSockets {
    pub fn claim() -> anyhow::Result<Self> {
        let (mut passed, mut sockets) = (ListenFd::from_env(), Vec::new());
        for nth in 0..passed.len() {
            if let Some(socket) =
                passed.take_tcp_listener(nth).context("systemd passed a socket that is not TCP")?
            {
                socket.set_nonblocking(true)?;
                sockets.push((socket.local_addr()?, socket));
            }
        }
        Ok(Self(sockets))
    }

    /// systemd binds a bare port to `[::]`, which takes IPv4 too.
    pub fn take(&mut self, wanted: SocketAddr) -> Option<TcpListener> {
        let is_any =
            |address: SocketAddr| address.ip().is_unspecified() && address.port() == wanted.port();
        let exact = self.0.iter().position(|(own, _)| *own == wanted);
        let position =
            exact.or_else(|| self.0.iter().position(|(own, _)| is_any(*own) && is_any(wanted)))?;
        Some(self.0.remove(position).1)
    }

    /// Clients of a socket that nobody takes would wait for ever.
    pub fn check_all_taken(self) -> anyhow::Result<()> {
        match self.0.first() {
            Some((address, _)) => bail!(
                "systemd passed a socket on {address}, and the config listens on no such address"
            ),
            None => Ok(()),
        }
    }
}

pub fn ready() {
    notify(&[NotifyState::Ready, NotifyState::Status("serving")]);
}

pub fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
}

pub fn reload_failed(cause: &str) {
    let status =
        format!("the reload failed, so the old config is running: {}", cause.replace('\n', " "));
    notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("draining")]);
}

/// There is nobody to tell of a failure to tell systemd.
fn notify(state: &[NotifyState<'_>]) {
    let _ = sd_notify::notify(state);
}
