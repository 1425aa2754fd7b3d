//! The connections to one address of one upstream, kept by each worker for itself.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, Sleep, sleep, timeout};
use tracing::{info, warn};

use super::connection::{Address, Connection, Protocol};
use super::{Failure, Target};
use crate::proxy::Rules;
use crate::proxy::tally::{Counted, Tally};
use crate::proxy::worker::Worker;

/// Shorter than the keep-alive of Node.js, Apache and uvicorn (5 s), so that we are the ones to
/// close, and a request that cannot be repeated does not race with their closing.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// How long an address that could not be reached is passed over.
const PASSED_OVER: Duration = Duration::from_secs(5);

pub struct Pool {
    pub target: Target,
    pub address: Address,
    pub health: Health,
    open: Tally,
    /// For each worker and protocol, the idle connections from the oldest to the newest.
    idle: Box<[Mutex<[Vec<Idle>; 2]>]>,
}

struct Idle {
    open: Box<Open>,
    expires: Instant,
}

struct Open {
    connection: Connection,
    /// Putting a timer off is much cheaper than making one for each request.
    timer: Pin<Box<Sleep>>,
    /// What was asked for when it was opened.
    wanted: Protocol,
    worker: usize,
    _counted: Counted,
}

/// A connection in use. Dropping it closes the connection.
pub struct Lease {
    open: Box<Open>,
    pool: Arc<Pool>,
    pub reused: bool,
}

impl Pool {
    pub fn new(target: Target, address: Address, workers: usize) -> Self {
        let idle = (0..workers).map(|_| Mutex::default()).collect();
        Self { target, address, health: Health::default(), open: Tally::default(), idle }
    }

    pub fn take_idle(
        self: &Arc<Self>,
        worker: usize,
        protocol: Protocol,
        now: Instant,
    ) -> Option<Lease> {
        let idle = &mut self.idle[worker].lock()[protocol as usize];
        while let Some(Idle { mut open, expires }) = idle.pop() {
            if expires > now && open.connection.is_ready() {
                return Some(Lease { open, pool: self.clone(), reused: true });
            }
        }
        None
    }

    pub async fn connect(
        self: &Arc<Self>,
        worker: &Worker,
        wanted: Protocol,
        rules: &Rules,
    ) -> Result<Lease, Failure> {
        let room = || self.open.add_below(rules.bounds.upstream_connections);
        let counted =
            room().or_else(|| self.close_any_idle().and_then(|()| room())).ok_or(Failure::Busy)?;

        self.health.trying(Instant::now() + rules.timeouts.connect);
        let opening = timeout(
            rules.timeouts.connect,
            Connection::open(&self.target, &self.address, wanted, &worker.outbox),
        );
        let connection = opening.await.unwrap_or(Err(Failure::ConnectTimeout));
        let until = connection.is_err().then(|| Instant::now() + PASSED_OVER);
        match (&connection, self.health.pass_over_until(until)) {
            (Err(error), false) => {
                warn!(upstream = %self, error = error as &dyn std::error::Error, "an upstream is unreachable");
            }
            (Ok(_), true) => info!(upstream = %self, "the upstream is reachable again"),
            _ => {}
        }
        let (connection, timer) = (connection?, Box::pin(sleep(rules.timeouts.response)));
        let open =
            Box::new(Open { connection, timer, wanted, worker: worker.index, _counted: counted });
        Ok(Lease { open, pool: self.clone(), reused: false })
    }

    pub fn close_idle(&self, now: Instant) {
        for idle in &self.idle {
            idle.lock().iter_mut().for_each(|idle| idle.retain(|idle| idle.expires > now));
        }
    }

    /// Another worker may be sitting on a connection that it does not need.
    fn close_any_idle(&self) -> Option<()> {
        self.idle.iter().find_map(|idle| idle.lock().iter_mut().find_map(Vec::pop)).map(drop)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.target.origin, self.address)
    }
}

impl Lease {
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

    /// Keeps the connection for another request, once this one is over in both directions.
    pub(super) fn release(mut self) {
        if !self.open.connection.end_exchange() {
            return;
        }
        let Open { worker, wanted, .. } = *self.open;
        let idle = Idle { open: self.open, expires: Instant::now() + MAX_IDLE };
        self.pool.idle[worker].lock()[wanted as usize].push(idle);
    }
}

/// Until when an address is passed over, if its last connection failed.
#[derive(Default)]
pub struct Health(Mutex<Option<Instant>>);

impl Health {
    pub fn is_worth_trying(&self, now: Instant) -> bool {
        self.0.lock().is_none_or(|until| until <= now)
    }

    /// One request finds out whether the address is back, while the others keep away.
    fn trying(&self, at_most_until: Instant) {
        if let Some(until) = &mut *self.0.lock() {
            *until = at_most_until;
        }
    }

    /// Returns whether it had been failing.
    fn pass_over_until(&self, until: Option<Instant>) -> bool {
        std::mem::replace(&mut *self.0.lock(), until).is_some()
    }
}
