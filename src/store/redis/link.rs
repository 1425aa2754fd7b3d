//! A worker's line to Redis: it batches requests, keeps the deadline and reconnects.
//!
//! The link is also the circuit breaker. Its queue exists only while a connection does, so during
//! an outage a request learns at once that it is on its own.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until, timeout_at};

use super::connection::Connection;
use super::script::{Orders, Reply};
use super::{Failure, Shared};

/// Keeps one call from holding Redis for more than about a millisecond.
const MAX_BATCH: usize = 128;
/// Requests gather while a call is out, but no longer than this: behind a distant Redis they
/// would otherwise wait for two round trips.
const MAX_GATHER: Duration = Duration::from_millis(2);
/// A connection that died while idle should be found by a ping, not by a request.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

struct Job {
    orders: Orders,
    since: Instant,
    reply: oneshot::Sender<Reply>,
}

/// Holds at most one job for each open request.
type Queue = ArcSwapOption<mpsc::UnboundedSender<Job>>;

pub struct Link {
    queue: Arc<Queue>,
    task: JoinHandle<Infallible>,
}

impl Link {
    /// Returns once the first attempt to connect is over, whichever way it went.
    pub async fn start(shared: Arc<Shared>) -> Self {
        let queue = Arc::new(Queue::empty());
        let first = Session::open(&shared, &queue).await;
        Self { task: tokio::spawn(maintain(shared, queue.clone(), first)), queue }
    }

    /// `None` if Redis gave no answer. It may still have charged, so nothing is asked twice.
    pub async fn ask(&self, orders: Orders) -> Option<Reply> {
        let (reply, answer) = oneshot::channel();
        self.queue.load().as_ref()?.send(Job { orders, since: Instant::now(), reply }).ok()?;
        answer.await.ok()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn maintain(
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    mut attempt: Result<Session, Failure>,
) -> Infallible {
    let mut down = false;
    loop {
        let next_attempt = Instant::now() + RECONNECT_INTERVAL;
        let Err(failure) = match attempt {
            Ok(session) => {
                if std::mem::take(&mut down) {
                    shared.health.link_restored();
                }
                session.serve(shared.settings.timeout).await
            }
            Err(failure) => Err(failure),
        };
        shared.health.link_failed(&failure, !std::mem::replace(&mut down, true));
        sleep_until(next_attempt).await;
        attempt = Session::open(&shared, &queue).await;
    }
}

struct Session {
    connection: Connection,
    jobs: mpsc::UnboundedReceiver<Job>,
}

impl Session {
    async fn open(shared: &Shared, queue: &Queue) -> Result<Self, Failure> {
        let connection = Connection::open(&shared.settings).await?;
        let (sender, jobs) = mpsc::unbounded_channel();
        queue.store(Some(Arc::new(sender)));
        Ok(Self { connection, jobs })
    }

    /// Runs until the first failure, which drops every job that is waiting or under way.
    async fn serve(mut self, timeout: Duration) -> Result<Infallible, Failure> {
        let mut calls = FuturesUnordered::new();
        let mut batch = Vec::new();
        let (mut gathering, mut gathered) = (false, pin!(sleep(MAX_GATHER)));
        let mut heartbeat = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(result) = calls.next() => {
                    result?;
                    gathering &= !calls.is_empty();
                }
                () = &mut gathered, if gathering => gathering = false,
                size @ 1.. = self.jobs.recv_many(&mut batch, MAX_BATCH), if !gathering => {
                    calls.push(call(self.connection.clone(), std::mem::take(&mut batch), timeout));
                    gathering = size < MAX_BATCH;
                    gathered.as_mut().reset(Instant::now() + MAX_GATHER);
                }
                _ = heartbeat.tick(), if calls.is_empty() => {
                    calls.push(call(self.connection.clone(), Vec::new(), timeout));
                }
            }
        }
    }
}

/// Decides `jobs` in one script call, or pings if there are none.
async fn call(
    mut connection: Connection,
    mut jobs: Vec<Job>,
    timeout: Duration,
) -> Result<(), Failure> {
    jobs.retain(|job| !job.reply.is_closed());
    let Some(oldest) = jobs.first() else {
        return timeout_at(Instant::now() + timeout, connection.ping()).await?;
    };
    let orders: Vec<_> = jobs.iter().map(|job| &job.orders).collect();
    let replies = timeout_at(oldest.since + timeout, connection.charge(&orders)).await??;
    for (job, reply) in jobs.into_iter().zip(replies) {
        // The client may have left.
        let _ = job.reply.send(reply);
    }
    Ok(())
}
