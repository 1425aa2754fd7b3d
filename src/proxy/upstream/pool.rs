//! The connections to one address of one upstream, kept by each worker for itself.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep, timeout_at};
use tracing::{info, warn};

use super::connection::{Address, Connection, Protocol};
use super::health::Health;
use super::http2::{Http2, Http2Connection};
use super::{Target, UpstreamError};
use crate::proxy::ConnectionLimits;
use crate::proxy::counter::{CountGuard, Counter};
use crate::proxy::write_batch::WriteBatcher;

/// Shorter than the keep-alive of Node.js, Apache and uvicorn (5 s), so that we are the ones to close.
pub const MAX_IDLE: Duration = Duration::from_secs(4);

/// What one worker opens its connections with.
pub struct Connector {
    pub worker: usize,
    pub write_batcher: WriteBatcher,
    /// All of the process's connections, to clients and to upstreams.
    pub descriptors: Counter,
}

pub struct Pool {
    pub target: Target,
    pub address: Address,
    pub health: Health,
    open: Counter,
    workers: Box<[WorkerPool]>,
}

#[derive(Default)]
struct WorkerPool {
    kept: Mutex<Kept>,
    /// Requests that arrive together wait for one HTTP/2 connection, and do not each open their own.
    opening_http2: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Kept {
    /// HTTP/1 connections by the protocol that was asked for, from the oldest to the newest.
    idle: [Vec<Idle>; 2],
    shared: Vec<Shared>,
}

struct Idle {
    open: Box<Conn>,
    since: Instant,
}

struct Shared {
    connection: Arc<Http2Connection>,
    counted: Counted,
    last_taken: Instant,
}

impl Shared {
    fn is_fresh(&self, max_idle: Duration, now: Instant) -> bool {
        self.connection.streams() > 0 || now < self.last_taken + max_idle
    }
}

/// Against the pool's bound, and against the limit on open files.
type Counted = Arc<[CountGuard; 2]>;

/// What a request asks of its connection.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub protocol: Protocol,
    pub max_idle: Duration,
}

struct Conn {
    connection: Connection,
    /// Putting a timer off is much cheaper than making one for each request.
    timer: Pin<Box<Sleep>>,
    /// What was asked for when it was opened.
    wanted: Protocol,
    worker: usize,
    _counted: Counted,
}

/// A connection in use. Dropping it closes the connection, or in HTTP/2 the stream.
pub struct PooledConn {
    open: Box<Conn>,
    pool: Arc<Pool>,
    pub reused: bool,
    may_be_kept: bool,
}

impl Pool {
    pub fn new(target: Target, address: Address, workers: usize) -> Self {
        let workers = (0..workers).map(|_| WorkerPool::default()).collect();
        Self { target, address, health: Health::default(), open: Counter::default(), workers }
    }

    pub fn take_kept(
        self: &Arc<Self>,
        worker: usize,
        wanted: Wanted,
        now: Instant,
    ) -> Option<PooledConn> {
        if let Some(shared) = self.take_shared(worker, wanted, now) {
            return Some(shared);
        }
        let idle = &mut self.workers[worker].kept.lock().idle[wanted.protocol as usize];
        while let Some(Idle { mut open, .. }) =
            idle.pop_if(|idle| now < idle.since + wanted.max_idle)
        {
            if let Connection::Http1(http1) = &mut open.connection
                && http1.is_ready()
            {
                return Some(PooledConn {
                    open,
                    pool: self.clone(),
                    reused: true,
                    may_be_kept: true,
                });
            }
        }
        None
    }

    fn take_shared(
        self: &Arc<Self>,
        worker: usize,
        wanted: Wanted,
        now: Instant,
    ) -> Option<PooledConn> {
        if wanted.protocol != Protocol::Http2 {
            return None;
        }
        let all = &mut self.workers[worker].kept.lock().shared;
        all.retain(|shared| shared.connection.takes_requests());
        let shared = all
            .iter_mut()
            .find(|own| own.connection.has_room() && own.is_fresh(wanted.max_idle, now))?;
        shared.last_taken = now;
        let stream = Connection::Http2(Http2::on(shared.connection.clone()));
        Some(PooledConn {
            reused: true,
            ..self.in_use(stream, wanted, worker, shared.counted.clone())
        })
    }

    pub async fn connect(
        self: &Arc<Self>,
        connector: &Connector,
        wanted: Wanted,
        bounds: &ConnectionLimits,
        deadline: Instant,
    ) -> Result<PooledConn, UpstreamError> {
        let own = &self.workers[connector.worker];
        let _turn = match wanted.protocol {
            Protocol::Http1 => None,
            Protocol::Http2 => Some(
                timeout_at(deadline, own.opening_http2.lock())
                    .await
                    .or(Err(UpstreamError::ConnectTimeout))?,
            ),
        };
        if let Some(shared) = self.take_shared(connector.worker, wanted, Instant::now()) {
            return Ok(shared);
        }

        let room = || {
            let descriptor = connector.descriptors.add_below(bounds.descriptors)?;
            Some(Arc::new([self.open.add_below(bounds.upstream_connections)?, descriptor]))
        };
        let counted = room()
            .or_else(|| self.close_any_idle().and_then(|()| room()))
            .ok_or(UpstreamError::Busy)?;
        let connection =
            self.open_connection(wanted.protocol, &connector.write_batcher, deadline).await?;
        if let Connection::Http2(Http2 { connection, .. }) = &connection {
            let (connection, counted) = (connection.clone(), counted.clone());
            own.kept.lock().shared.push(Shared { connection, counted, last_taken: Instant::now() });
        }
        Ok(self.in_use(connection, wanted, connector.worker, counted))
    }

    fn in_use(
        self: &Arc<Self>,
        connection: Connection,
        wanted: Wanted,
        worker: usize,
        counted: Counted,
    ) -> PooledConn {
        let timer = Box::pin(sleep(MAX_IDLE));
        let open = Box::new(Conn {
            connection,
            timer,
            wanted: wanted.protocol,
            worker,
            _counted: counted,
        });
        PooledConn { open, pool: self.clone(), reused: false, may_be_kept: true }
    }

    /// Finds out whether the address can be reached, without a request.
    pub async fn probe(&self, write_batcher: &WriteBatcher, patience: Duration) {
        let protocol = Protocol::for_probes(&self.target.origin);
        let _ = self.open_connection(protocol, write_batcher, Instant::now() + patience).await;
    }

    async fn open_connection(
        &self,
        wanted: Protocol,
        write_batcher: &WriteBatcher,
        deadline: Instant,
    ) -> Result<Connection, UpstreamError> {
        self.health.connecting(deadline);
        let opening = Connection::open(&self.target, &self.address, wanted, write_batcher);
        let opened =
            timeout_at(deadline, opening).await.unwrap_or(Err(UpstreamError::ConnectTimeout));
        if matches!(opened, Err(UpstreamError::Busy)) {
            return opened;
        }
        match (&opened, self.health.set_reachable(opened.is_ok(), Instant::now())) {
            (Err(error), true) => {
                warn!(upstream = %self, error = error as &dyn std::error::Error, "an upstream is unreachable");
            }
            (Ok(_), false) => info!(upstream = %self, "the upstream is reachable again"),
            _ => {}
        }
        opened
    }

    pub fn close_idle(&self, now: Instant) {
        for worker in &self.workers {
            let Kept { idle, shared } = &mut *worker.kept.lock();
            idle.iter_mut().for_each(|idle| idle.retain(|idle| now < idle.since + MAX_IDLE));
            shared.retain(|shared| shared.is_fresh(MAX_IDLE, now));
        }
    }

    /// Some worker may be sitting on a connection that it does not need.
    fn close_any_idle(&self) -> Option<()> {
        self.workers.iter().find_map(|worker| {
            let Kept { idle, shared } = &mut *worker.kept.lock();
            let unused =
                || shared.extract_if(.., |own| own.connection.streams() == 0).next().map(drop);
            idle.iter_mut().find_map(Vec::pop).map(drop).or_else(unused)
        })
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.target.origin, self.address)
    }
}

impl PooledConn {
    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.open.connection
    }

    pub(super) fn parts(&mut self) -> (&mut Connection, Pin<&mut Sleep>) {
        (&mut self.open.connection, self.open.timer.as_mut())
    }

    /// The two directions of a connection that has switched protocols.
    pub fn upgraded(&mut self) -> Option<(impl AsyncRead + Unpin, impl AsyncWrite + Unpin)> {
        match &mut self.open.connection {
            Connection::Http1(http1) => http1.upgraded(),
            Connection::Http2(_) => None,
        }
    }

    pub(super) fn forbid_reuse(&mut self) {
        self.may_be_kept = false;
        if let Connection::Http2(http2) = &self.open.connection {
            http2.connection.retire();
        }
    }

    /// Keeps the connection for another request, once this one is over in both directions.
    pub(super) fn release(self) {
        let Conn { connection: Connection::Http1(http1), worker, wanted, .. } = &*self.open else {
            return;
        };
        if http1.can_be_kept() && self.may_be_kept {
            let idle = &mut self.pool.workers[*worker].kept.lock().idle[*wanted as usize];
            idle.push(Idle { open: self.open, since: Instant::now() });
        }
    }
}
