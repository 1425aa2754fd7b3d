//! One thread's line to one server: it batches requests, keeps the deadline and reconnects.
//!
//! The link is also the circuit breaker. Its queue is open only while a connection is, so during
//! an outage a request learns at once that it is on its own.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use redis::ConnectionAddr;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::connection::{Connection, probe};
use super::failure::Miss;
use super::patience::patiently;
use super::script::{self, Orders, Reply};
use super::{Failure, Shared};
use crate::clock;

/// Keeps one call from holding Redis for more than about a millisecond.
const MAX_BATCH: usize = 128;
/// Requests gather while a call is out, but no longer than this: behind a distant Redis they
/// would otherwise wait for two round trips.
const MAX_GATHER: Duration = Duration::from_millis(2);
/// A connection that died while idle should be found by a ping, not by a request.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(250);

/// Jobs with the same manner can share a script call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Manner {
    /// 0 unless it is a cluster.
    pub slot: u16,
    pub asking: bool,
    /// Shares a call with nothing, because the slot's keys are on the move.
    pub alone: bool,
}

struct Job {
    orders: Orders,
    manner: Manner,
    since: Instant,
    reply: oneshot::Sender<Result<Reply, Miss>>,
}

/// Holds at most a few jobs for each open request.
struct Queue(mpsc::UnboundedReceiver<Job>);

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.close();
        while let Ok(job) = self.0.try_recv() {
            let _ = job.reply.send(Err(Miss::Unsent));
        }
    }
}

pub struct Link {
    pub node: ConnectionAddr,
    line: Arc<Line>,
    _task: AbortOnDropHandle<Infallible>,
}

struct Line {
    queue: ArcSwap<mpsc::UnboundedSender<Job>>,
    connection: ArcSwapOption<Connection>,
}

impl Link {
    /// Requests that come before the first connection wait for it, as long as they may.
    pub fn start(shared: Arc<Shared>, node: ConnectionAddr, holder: u64) -> Self {
        if shared.health.is_out() {
            // This may be the server that takes over from a failed one.
            shared.ledger.resume(clock::now());
        }
        let (sender, jobs) = mpsc::unbounded_channel();
        let line = Arc::new(Line {
            queue: ArcSwap::from_pointee(sender),
            connection: ArcSwapOption::empty(),
        });
        let task = tokio::spawn(maintain(shared, node.clone(), holder, line.clone(), Queue(jobs)));
        Self { node, line, _task: AbortOnDropHandle::new(task) }
    }

    /// The job takes its place in line at once, not when the future is first polled.
    pub fn ask(
        &self,
        orders: Orders,
        manner: Manner,
    ) -> impl Future<Output = Result<Reply, Miss>> + use<> {
        let (reply, answer) = oneshot::channel();
        let queued = self
            .line
            .queue
            .load()
            .send(Job { orders, manner, since: Instant::now(), reply })
            .is_ok();
        async move { if queued { answer.await.unwrap_or(Err(Miss::Lost)) } else { Err(Miss::Unsent) } }
    }

    /// For commands other than the script.
    pub fn connection(&self) -> Option<Connection> {
        self.line.connection.load().as_deref().cloned()
    }

    /// Whether it is known to be out of reach.
    pub fn is_down(&self) -> bool {
        self.line.queue.load().is_closed()
    }
}

async fn maintain(
    shared: Arc<Shared>,
    node: ConnectionAddr,
    holder: u64,
    line: Arc<Line>,
    first: Queue,
) -> Infallible {
    let Shared { settings, health, topology, .. } = &*shared;
    let (mut waiting, mut down) = (Some(first), None);
    loop {
        let next_attempt = Instant::now() + RECONNECT_INTERVAL;
        let Err(failure): Result<Infallible, Failure> = async {
            let caller = topology.map().caller_on(&node);
            let mut opening = pin!(Connection::open(settings, &node, caller));
            let connection = match patiently(settings.timeout, &mut opening).await {
                Ok(opened) => opened?,
                Err(_) => {
                    waiting = None;
                    opening.await?
                }
            };
            if down.take().is_some() {
                shared.ledger.resume(clock::now());
            }
            let queue = waiting.take().unwrap_or_else(|| {
                let (sender, jobs) = mpsc::unbounded_channel();
                line.queue.store(Arc::new(sender));
                Queue(jobs)
            });
            line.connection.store(Some(Arc::new(connection.clone())));
            serve(
                Session {
                    shared: &shared,
                    node: &node,
                    connection,
                    holder,
                    opened: Instant::now(),
                },
                queue,
            )
            .await
        }
        .await;
        waiting = None;
        line.connection.store(None);
        health.failed(&failure, &mut down);
        topology.doubt();
        sleep_until(next_attempt).await;
    }
}

/// Runs until the first failure, which ends every job that is waiting or under way.
async fn serve(session: Session<'_>, mut queue: Queue) -> Result<Infallible, Failure> {
    let mut alarms = session.shared.health.alarms();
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
            size @ 1.. = queue.0.recv_many(&mut batch, MAX_BATCH), if !gathering => {
                calls.push(session.send(std::mem::take(&mut batch)));
                gathering = size < MAX_BATCH;
                gathered.as_mut().reset(Instant::now() + MAX_GATHER);
            }
            Ok(()) = alarms.changed(), if calls.is_empty() => calls.push(session.send(vec![session.probe()])),
            _ = heartbeat.tick(), if calls.is_empty() => calls.push(session.send(Vec::new())),
        }
    }
}

/// A link's time on one connection.
struct Session<'l> {
    shared: &'l Shared,
    node: &'l ConnectionAddr,
    connection: Connection,
    holder: u64,
    opened: Instant,
}

impl Session<'_> {
    fn probe(&self) -> Job {
        let caller = self.shared.topology.map().caller_on(self.node);
        Job {
            orders: probe(&self.shared.settings.prefix, caller),
            manner: Manner { slot: script::slot(caller), asking: false, alone: true },
            since: Instant::now(),
            reply: oneshot::channel().0,
        }
    }

    /// Sends `jobs` in one go, as one script call for each slot; or a ping if there are none.
    async fn send(&self, mut jobs: Vec<Job>) -> Result<(), Failure> {
        let settings = &self.shared.settings;
        let Some(oldest) = jobs.first() else {
            return patiently(settings.timeout, self.connection.clone().ping()).await?;
        };
        // Any wait beyond those for the connection and for a batch was this thread's own doing.
        let waited =
            oldest.since.elapsed().min(self.opened.duration_since(oldest.since) + MAX_GATHER);
        let allowed = settings.timeout.saturating_sub(waited);
        if !settings.is_cluster() {
            return patiently(allowed, self.call(jobs)).await?;
        }
        jobs.sort_by_key(|job| job.manner);
        let mut calls: Vec<Vec<Job>> = Vec::new();
        for job in jobs {
            match calls.last_mut() {
                Some(call) if !job.manner.alone && call[0].manner == job.manner => call.push(job),
                _ => calls.push(vec![job]),
            }
        }
        patiently(allowed, try_join_all(calls.into_iter().map(|jobs| self.call(jobs))))
            .await?
            .map(drop)
    }

    async fn call(&self, jobs: Vec<Job>) -> Result<(), Failure> {
        let orders: Vec<_> = jobs.iter().map(|job| &job.orders).collect();
        let asking = jobs.first().is_some_and(|job| job.manner.asking);
        // Sending a reply fails if its client has left, which is no matter.
        let failure = match self.connection.clone().charge(self.holder, &orders, asking).await {
            Ok(replies) => {
                jobs.into_iter()
                    .zip(replies)
                    .for_each(|(job, reply)| drop(job.reply.send(Ok(reply))));
                return Ok(());
            }
            Err(failure) => failure,
        };
        let redirect = match failure.redirect().filter(|_| self.shared.settings.is_cluster()) {
            // Redis 6.2 says ASK if any key has gone, so it need not be true of each job's.
            Some(Miss::Redirect { asking: true, .. }) if jobs.len() > 1 => Some(Miss::TryAgain),
            redirect => redirect,
        };
        let miss = redirect.clone().unwrap_or_else(|| failure.miss());
        jobs.into_iter().for_each(|job| drop(job.reply.send(Err(miss.clone()))));
        redirect.map(drop).ok_or(failure)
    }
}
