//! One request on its way: in the queue, and then in a batch. However either is cut short, the
//! request learns whether it may have run.

use std::mem::{replace, take};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use crate::store::redis::ConnectionError;
use crate::store::redis::Reply;
use crate::store::redis::error::{CallError, PendingReply};
use crate::store::redis::script::ScriptOps;

/// Requests with the same key can share a script call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchKey {
    /// 0 unless Redis is sharded.
    pub hash_slot: u16,
    pub asking: bool,
    /// Shares a call with nothing, because the hash slot's keys are on the move.
    pub alone: bool,
}

/// One that is dropped unfinished was never sent, since a [`Batch`] finishes all of its own.
pub struct QueuedRequest {
    ops: ScriptOps,
    pub batch_key: BatchKey,
    pub since: Instant,
    reply: oneshot::Sender<Result<Reply, CallError>>,
}

impl QueuedRequest {
    pub fn new(
        ops: ScriptOps,
        batch_key: BatchKey,
    ) -> (Self, oneshot::Receiver<Result<Reply, CallError>>) {
        let (reply, receiver) = oneshot::channel();
        (Self { ops, batch_key, since: Instant::now(), reply }, receiver)
    }

    fn finish(self, reply: Result<Reply, CallError>) {
        // This fails if the client has left, which is no matter.
        let _ = self.reply.send(reply);
    }
}

/// Holds at most a few for each open HTTP request.
pub type Queue = mpsc::UnboundedReceiver<QueuedRequest>;

/// Requests that share a run of the script.
pub struct Batch<'s> {
    requests: Vec<QueuedRequest>,
    reply: BoxFuture<'static, Result<Vec<Reply>, ConnectionError>>,
    given_up: &'s CancellationToken,
}

impl<'s> Batch<'s> {
    pub fn new(
        mut connection: Connection,
        holder: u64,
        mut requests: Vec<QueuedRequest>,
        given_up: &'s CancellationToken,
    ) -> Self {
        let asking = requests.first().is_some_and(|request| request.batch_key.asking);
        let ops: Vec<_> = requests.iter_mut().map(|request| take(&mut request.ops)).collect();
        let reply = async move { connection.run_script(holder, &ops, asking).await };
        Self { requests, reply: reply.boxed(), given_up }
    }

    /// Hands out the replies. After a failure, that is left to [`Self::fail`].
    pub async fn run(&mut self) -> Result<(), ConnectionError> {
        let replies = (&mut self.reply).await?;
        for (request, reply) in self.requests.drain(..).zip(replies) {
            request.finish(Ok(reply));
        }
        Ok(())
    }

    pub fn fail(mut self, error: &CallError) {
        for request in self.requests.drain(..) {
            request.finish(Err(error.clone()));
        }
    }
}

/// A call that has timed out keeps its connection while any request awaits it, until `given_up`.
impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if self.requests.is_empty() {
            return;
        }
        let reply = replace(&mut self.reply, pending().boxed());
        let reply = self.given_up.clone().run_until_cancelled_owned(reply).map(|reply| {
            reply.ok_or(CallError::OutcomeUnknown)?.map(Arc::new).map_err(|error| error.for_call())
        });
        let reply = reply.shared();
        for (nth, request) in self.requests.drain(..).enumerate() {
            let own = reply
                .clone()
                .map(move |replies| replies?.get(nth).cloned().ok_or(CallError::OutcomeUnknown));
            request.finish(Err(CallError::Late(PendingReply::new(own))));
        }
    }
}
