//! The worker threads, and how connections reach them.
//!
//! Each worker has its own runtime, upstream connections and link to Redis, so a request never
//! leaves its thread. The first worker also accepts, and gives each connection to whichever has
//! the fewest. `SO_REUSEPORT` would spread them less evenly, and let a second instance take half
//! of the traffic unnoticed.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{future, io, thread};

use futures_util::future::try_join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::time::sleep;
use tracing::{debug, warn};

use super::{Proxy, connection};
use crate::clock;
use crate::store::Store;
use crate::telemetry::log::Throttle;

/// After a failure such as running out of descriptors, accepting again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Worker {
    pub index: usize,
    pub proxy: Arc<Proxy>,
    pub store: Store,
    runtime: Handle,
    connections: AtomicUsize,
}

impl Worker {
    async fn start(index: usize, proxy: Arc<Proxy>) -> io::Result<Arc<Self>> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let thread = thread::Builder::new().name(format!("worker-{index}"));
        thread.spawn(move || runtime.block_on(future::pending::<()>()))?;
        let store = handle.spawn(proxy.backend.clone().attach()).await?;
        Ok(Arc::new(Self {
            index,
            proxy,
            store,
            runtime: handle,
            connections: AtomicUsize::new(0),
        }))
    }

    fn adopt(self: &Arc<Self>, stream: std::net::TcpStream, ip: IpAddr) {
        self.connections.fetch_add(1, Relaxed);
        let worker = self.clone();
        self.runtime.spawn(async move {
            let served =
                async { connection::serve(worker.clone(), TcpStream::from_std(stream)?, ip).await };
            if let Err(error) = served.await {
                debug!("a client's connection failed: {error:#}");
            }
            worker.connections.fetch_sub(1, Relaxed);
        });
    }
}

#[derive(Clone)]
pub struct Workers(Arc<[Arc<Worker>]>);

impl Workers {
    pub async fn start(proxy: &Arc<Proxy>) -> io::Result<Self> {
        let workers = (0..proxy.workers).map(|index| Worker::start(index, proxy.clone()));
        Ok(Self(try_join_all(workers).await?.into()))
    }

    pub fn listen(&self, listener: std::net::TcpListener) -> io::Result<()> {
        let Some(first) = self.0.first() else { return Ok(()) };
        let _context = first.runtime.enter();
        tokio::spawn(self.clone().accept(TcpListener::from_std(listener)?));
        Ok(())
    }

    async fn accept(self, listener: TcpListener) {
        static FAILURES: Throttle = Throttle::new();
        loop {
            let accepted = listener.accept().await;
            match accepted.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                Ok((stream, peer)) => {
                    let idlest =
                        self.0.iter().min_by_key(|worker| worker.connections.load(Relaxed));
                    if let Some(worker) = idlest {
                        worker.adopt(stream, peer.ip().to_canonical());
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if FAILURES.allows(clock::now()) {
                        warn!(%error, "cannot accept connections");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}
