//! Connections to one upstream, kept by each worker for itself.

use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{Failure, Origin};
use crate::proxy::connection::MAX_HEAD_BYTES;
use crate::proxy::upload::Upload;

/// Shorter than the keep-alive of Node.js, Apache and uvicorn (5 s), so that we are the ones to
/// close, and a request that cannot be repeated does not race with their closing.
const MAX_IDLE: Duration = Duration::from_secs(4);

pub struct Pool {
    pub origin: Origin,
    /// For each worker, its idle connections from the oldest to the newest.
    idle: Box<[Mutex<Vec<Idle>>]>,
}

struct Idle {
    sender: SendRequest<Upload>,
    expires: Instant,
}

/// A connection in use. Dropping it closes the connection.
pub struct Lease {
    pub sender: SendRequest<Upload>,
    pool: Arc<Pool>,
    worker: usize,
}

impl Pool {
    pub fn new(origin: Origin, workers: usize) -> Self {
        Self { origin, idle: (0..workers).map(|_| Mutex::default()).collect() }
    }

    pub fn take_idle(self: &Arc<Self>, worker: usize) -> Option<Lease> {
        let (mut idle, now) = (self.idle[worker].lock(), Instant::now());
        let mut newest_first = std::iter::from_fn(|| idle.pop());
        let usable = newest_first.find(|idle| idle.expires > now && idle.sender.is_ready())?;
        Some(Lease { sender: usable.sender, pool: self.clone(), worker })
    }

    pub async fn connect(
        self: &Arc<Self>,
        worker: usize,
        within: Duration,
    ) -> Result<Lease, Failure> {
        let stream =
            timeout(within, self.origin.connect()).await.or(Err(Failure::ConnectTimeout))?;
        let stream = TokioIo::new(stream.map_err(Failure::Connect)?);
        let (sender, connection) =
            Builder::new().writev(false).max_buf_size(MAX_HEAD_BYTES).handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Lease { sender, pool: self.clone(), worker })
    }

    pub fn close_idle(&self, now: Instant) {
        for idle in &self.idle {
            idle.lock().retain(|idle| idle.expires > now);
        }
    }
}

impl Lease {
    /// Keeps the connection for another request, once the response has been read to its end.
    pub fn release(self) {
        let idle = Idle { sender: self.sender, expires: Instant::now() + MAX_IDLE };
        self.pool.idle[self.worker].lock().push(idle);
    }
}
