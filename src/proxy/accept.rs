//! How connections reach the workers, and how they are drained.
//!
//! The first worker accepts, and gives each connection to whichever has the fewest. `SO_REUSEPORT`
//! would spread them less evenly, and let a second instance take half of the traffic unnoticed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{debug, warn};

use super::Proxy;
use super::downstream::{self, PerIpConnections, Role};
use super::worker::{ConnectionGuard, Worker};
use crate::telemetry::log::Throttle;

/// After a failure such as running out of descriptors, accepting again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Closing an idle connection at once would fail a request that is already on its way.
const IDLE_GRACE: Duration = Duration::from_secs(1);
/// Sockets that hold no request, such as one in a handshake, are not waited for.
const CUT_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Workers {
    all: Arc<[Arc<Worker>]>,
    connections: TaskTracker,
    listeners: TaskTracker,
    stop_accepting: CancellationToken,
}

impl Workers {
    pub async fn start(proxy: &Arc<Proxy>) -> io::Result<Self> {
        let addresses = PerIpConnections::default();
        let all =
            (0..proxy.workers).map(|index| Worker::start(index, proxy.clone(), addresses.clone()));
        let (connections, listeners, stop_accepting) = Default::default();
        Ok(Self { all: try_join_all(all).await?.into(), connections, listeners, stop_accepting })
    }

    pub fn listen(&self, listener: std::net::TcpListener, role: Role) -> io::Result<()> {
        let Some(first) = self.all.first() else { return Ok(()) };
        let _context = first.runtime.enter();
        self.listeners.spawn(self.clone().accept(TcpListener::from_std(listener)?, role));
        Ok(())
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    /// Stops accepting, and returns when no more requests will begin.
    pub async fn stop_taking_requests(&self) {
        self.all.iter().for_each(|worker| worker.drain.begun.store(true, Relaxed));
        self.stop_accepting.cancel();
        self.listeners.close();
        self.listeners.wait().await;
        self.connections.close();
        if tokio::time::timeout(IDLE_GRACE, self.connections.wait()).await.is_err() {
            self.all.iter().for_each(|worker| worker.drain.closing.cancel());
        }
    }

    /// Returns when every connection has ended, after [`Self::stop_taking_requests`].
    pub async fn drained(&self) {
        self.connections.wait().await;
    }

    /// Ends the connections that are left, so that their requests are logged and free their slots.
    pub async fn cut(&self) {
        self.all.iter().for_each(|worker| worker.drain.over.cancel());
        self.connections.close();
        let _ = tokio::time::timeout(CUT_GRACE, self.connections.wait()).await;
    }

    async fn accept(self, listener: TcpListener, role: Role) {
        static FAILURES: Throttle = Throttle::new();
        while let Some(accepted) = self.stop_accepting.run_until_cancelled(listener.accept()).await
        {
            match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                Ok((stream, peer)) => self.assign(stream, peer, role.clone()),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if FAILURES.allows() {
                        warn!(%error, "cannot accept connections");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        // Closing the listener would reset the clients that the kernel has already accepted.
        let Ok(listener) = listener.into_std() else { return };
        while let Ok((stream, peer)) = listener.accept() {
            if stream.set_nonblocking(true).is_ok() {
                self.assign(stream, peer, role.clone());
            }
        }
    }

    fn assign(&self, stream: std::net::TcpStream, peer: SocketAddr, role: Role) {
        let Some(worker) = self.all.iter().min_by_key(|worker| worker.connections.get()) else {
            return;
        };
        let bounds = worker.proxy.snapshot.load().rules.bounds;
        let descriptor = worker.proxy.descriptors.add_below(bounds.descriptors);
        let Some(descriptor) = descriptor.filter(|_| self.connections() < bounds.connections)
        else {
            worker.proxy.metrics.connection_refused("total");
            return downstream::reject(stream, role.scheme());
        };
        let guard = ConnectionGuard {
            _worker: worker.connections.add(),
            _descriptor: descriptor,
            _process: self.connections.token(),
        };
        let (own, peer) = (worker.clone(), peer.ip().to_canonical());
        worker.runtime.spawn(async move {
            let served = async {
                downstream::serve(own, TcpStream::from_std(stream)?, peer, role, guard).await
            };
            if let Err(error) = served.await {
                debug!("a client's connection ended: {error:#}");
            }
        });
    }
}
