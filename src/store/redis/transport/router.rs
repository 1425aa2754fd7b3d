//! One thread's connections to all the servers. Finds the right one, and follows a Cluster's
//! redirects.
//!
//! The redis crate's own cluster client sends a call again after a timeout, which would charge
//! twice, and has no batches or circuit breaker for each node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use redis::{Cmd, ConnectionAddr, FromRedisValue};
use tokio::time::Instant;

use super::Transport;
use super::node::Node;
use super::request::BatchKey;
use super::timeout::{LagAwareTimeout, timeout};
use super::topology::with_host_port;
use crate::store::redis::script::ScriptOps;
use crate::store::redis::{CallError, ConnectionError, Reply};

const MAX_REDIRECTS: usize = 8;
/// The time that an operator's command, or a heartbeat, may take at the least.
const MIN_QUERY_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Router {
    transport: Arc<Transport>,
    /// Names this thread as the holder of concurrency slots.
    holder: u64,
    nodes: Mutex<Vec<Arc<Node>>>,
}

impl Router {
    /// Returns once each server has been reached, or has failed.
    pub async fn open(transport: Arc<Transport>) -> Self {
        let router = Self { transport, holder: fastrand::u64(1..1 << 48), nodes: Mutex::default() };
        router.follow_topology();
        let nodes = router.nodes.lock().clone();
        join_all(nodes.iter().map(|node| node.first_attempt())).await;
        router
    }

    /// Keeps a connection to each server in the map, and to no other.
    pub fn follow_topology(&self) {
        let map = self.transport.topology.map();
        self.nodes.lock().retain(|node| map.nodes().contains(&node.address));
        for address in map.nodes() {
            self.node(address);
        }
    }

    pub fn reaches(&self, hash_slot: u16) -> bool {
        self.owner(hash_slot).is_some_and(|node| !node.is_down())
    }

    /// Whether the server of this hash slot has come back from an outage in the last half minute.
    pub fn has_had_outage(&self, hash_slot: u16) -> bool {
        self.owner(hash_slot).is_some_and(|node| node.has_had_outage())
    }

    pub fn reaches_any(&self) -> bool {
        self.nodes.lock().iter().any(|node| !node.is_down())
    }

    /// Queues the request at once, so calls reach a server in the order that they were made. The
    /// first try is timed by its batch; any after that have the rest of the time from `started`.
    pub fn call(
        self: &Arc<Self>,
        hash_slot: u16,
        ops: ScriptOps,
        started: Instant,
    ) -> impl Future<Output = Result<Reply, CallError>> + use<> {
        let for_redirect =
            self.transport.settings.is_cluster().then(|| Box::new((self.clone(), ops.clone())));
        let first = self
            .owner(hash_slot)
            .map(|node| node.call(ops, BatchKey { hash_slot, asking: false, alone: false }));

        async move {
            let result = first.ok_or(CallError::NotSent)?.await;
            let (Err(error @ (CallError::Redirect { .. } | CallError::TryAgain)), Some(kept)) =
                (&result, for_redirect)
            else {
                return result;
            };

            let ((router, ops), error) = (*kept, error.clone());
            let mut rest = LagAwareTimeout::since(started, router.transport.settings.timeout);
            let again = move |node: &Node, asking| {
                node.call(ops.clone(), BatchKey { hash_slot, asking, alone: true })
            };
            let following = async move { router.follow_redirects(hash_slot, error, again).await };
            Box::pin(rest.wait_for_reply(following)).await
        }
    }

    /// Runs a command whose keys are all in `hash_slot`.
    pub async fn query<T: FromRedisValue>(
        &self,
        hash_slot: u16,
        command: &Cmd,
    ) -> Result<T, CallError> {
        let attempt = |node: &Node, asking| {
            let connection = node.connection();
            async move {
                let result = connection.ok_or(CallError::NotSent)?.query(command, asking).await;
                let result = result.map_err(ConnectionError::from);
                result.map_err(|error| {
                    error.redirect().unwrap_or_else(|| CallError::Failed(Arc::new(error)))
                })
            }
        };
        let allowed = self.transport.settings.timeout.max(MIN_QUERY_TIMEOUT);
        let following = self.follow_redirects(hash_slot, CallError::TryAgain, attempt);
        timeout(allowed, following).await.unwrap_or(Err(CallError::OutcomeUnknown))
    }

    /// A call that was redirected did not run, so making it again is safe.
    async fn follow_redirects<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        hash_slot: u16,
        mut error: CallError,
        attempt: impl Fn(&Node, bool) -> F,
    ) -> Result<T, CallError> {
        for _ in 0..MAX_REDIRECTS {
            let owner = self.owner(hash_slot).ok_or(CallError::NotSent)?;
            // Holding the node keeps it open, should the map not name its server yet.
            let (node, asking) = match &error {
                CallError::Redirect { host, port, asking } => {
                    self.transport.topology.request_refresh();
                    (self.node(&with_host_port(&owner.address, host, *port)), *asking)
                }
                _ => (owner, false),
            };
            match attempt(&node, asking).await {
                Err(redirect @ CallError::Redirect { .. }) => error = redirect,
                result => return result,
            }
        }
        Err(CallError::NotSent)
    }

    fn owner(&self, hash_slot: u16) -> Option<Arc<Node>> {
        self.transport.topology.map().node(hash_slot).map(|address| self.node(address))
    }

    fn node(&self, address: &ConnectionAddr) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        if let Some(node) = nodes.iter().find(|node| node.address == *address) {
            return node.clone();
        }
        let node = Node::start(self.transport.clone(), address.clone(), self.holder);
        nodes.push_mut(Arc::new(node)).clone()
    }
}
