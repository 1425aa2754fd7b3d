//! The guard that lives as long as a request does, however it ends.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, StatusCode, Version};
use prometheus::IntGauge;

use super::downstream::{DownstreamConn, IdleTracker, stream_activity};
use super::snapshot::Snapshot;
use super::token_meter::{Outcome, Source, TokenMeter};
use crate::clock;
use crate::identity::{IdentityResult, request_id};
use crate::limiter::{Decision, Denial, Settlement, Verdict};
use crate::llm::Tokens;
use crate::telemetry::AccessEntry;

/// nginx's status for a client that left before it was answered.
const CLIENT_LEFT: u16 = 499;

pub struct RequestContext {
    pub client: Arc<DownstreamConn>,
    pub snapshot: Arc<Snapshot>,
    pub route: Option<usize>,
    /// `None` until the request is answered. A gRPC refusal is sent as 200, but has its HTTP status here.
    status: Option<StatusCode>,
    pub has_client_left: bool,
    pub settlement: Option<Box<Settlement>>,
    /// Until the call's tokens are settled, and its response has been passed on.
    pub token_meter: Option<Box<TokenMeter>>,
    /// An HTTP/2 stream is timed by itself, apart from its connection.
    stream: Option<Arc<IdleTracker>>,
    pub entry: Option<Box<AccessEntry>>,
    request_id: Option<Box<str>>,
}

impl RequestContext {
    pub fn begin(client: Arc<DownstreamConn>, head: &Parts) -> Self {
        let proxy = &client.worker.proxy;
        let stream = if head.version == Version::HTTP_2 { stream_activity() } else { None };
        client.peer.activity.request_began(stream.is_some());
        let entry = proxy.access_log.as_ref().map(|_| {
            Box::new(AccessEntry::new(&head.method, head.uri.path(), client.peer.ip, clock::now()))
        });
        let mut context = Self {
            snapshot: proxy.snapshot.load_full(),
            client,
            route: None,
            status: None,
            has_client_left: false,
            settlement: None,
            token_meter: None,
            stream,
            entry,
            request_id: None,
        };
        if context.entry.is_some() {
            let id = context.request_id(&head.headers).into();
            context.log(|entry| entry.set_ids(id, &head.headers));
        }
        context
    }

    /// It is made when something first asks for it. `headers` are the request's.
    pub fn request_id(&mut self, headers: &HeaderMap) -> &str {
        let proxies = &self.snapshot.rules.limiter.identity.proxies;
        let is_trusted = proxies.trusted.contains(self.client.peer.ip);
        self.request_id.get_or_insert_with(|| request_id(is_trusted.then_some(headers)).into())
    }

    /// Adds to the access log's line, if there is one.
    pub fn log(&mut self, add: impl FnOnce(&mut AccessEntry)) {
        if let Some(entry) = &mut self.entry {
            add(entry);
        }
    }

    /// For the metrics and the access log.
    pub fn identified<'h>(&mut self, host: impl FnOnce() -> &'h str, identity: &IdentityResult) {
        self.snapshot.recorder.identity(identity);
        self.log(|entry| entry.request(host(), &identity.callers.first));
    }

    /// The same, and for the top callers.
    pub fn decided<'h>(&mut self, host: impl FnOnce() -> &'h str, decision: &Decision<'_>) {
        self.identified(host, &decision.identity);
        // No limit has seen a request whose caller is not known.
        if !matches!(decision.verdict, Verdict::Deny(Denial::Unverified(_))) {
            let worker = &self.client.worker;
            self.snapshot.recorder.decision(decision);
            worker.proxy.top_callers.note(worker.index, decision);
            self.log(|entry| entry.decision(decision));
        }
    }

    /// Holds no upstream connection. If the client leaves, this is dropped and never returns.
    pub async fn delay(&self, delay: Duration) {
        struct QueueGaugeGuard<'a>(&'a IntGauge);

        impl Drop for QueueGaugeGuard<'_> {
            fn drop(&mut self) {
                self.0.dec();
            }
        }

        let place = QueueGaugeGuard(&self.client.worker.proxy.metrics.queued);
        place.0.inc();
        tokio::time::sleep(delay).await;
        self.client.check_disconnect().await;
    }

    /// `headers` are the upstream's. Without them the answer is our own, and only our 5xx stand in
    /// for the upstream's.
    pub fn answered(&mut self, status: StatusCode, headers: Option<&HeaderMap>) {
        if self.has_client_left {
            return;
        }
        self.status = Some(status);
        if let Some(settlement) = &mut self.settlement
            && (headers.is_some() || status.is_server_error())
        {
            settlement.on_status(status, |limit| {
                self.entry.iter_mut().for_each(|entry| entry.final_cost(limit, 0))
            });
        }
        if let Some(headers) = headers {
            self.on_upstream_fields(headers);
        }
    }

    /// The upstream's headers, or its trailers.
    pub fn on_upstream_fields(&mut self, fields: &HeaderMap) {
        if let Some(settlement) = &mut self.settlement {
            settlement.on_fields(fields, |limit, stated| match (stated, &mut self.entry) {
                (Ok(cost), Some(entry)) => entry.stated_cost(limit, cost),
                (Ok(_), None) => {}
                (Err(_), _) => self.snapshot.recorder.junk_cost(limit),
            });
        }
    }

    /// Charges a call to a model what it has come to so far.
    pub fn settle_tokens(&mut self) {
        let Some(meter) = self.token_meter.take() else { return };
        let (model, counters) = (&meter.call.model, &self.client.worker.proxy.metrics.models);
        let used = match meter.outcome() {
            Outcome::KeepsReservation => None,
            // The client left while the call was waiting to be sent, and gets nothing back.
            Outcome::Free if self.status.is_none() && self.settlement.is_none() => None,
            Outcome::Free => Some((Tokens::default(), Source::Stated)),
            Outcome::Used(tokens, source) => {
                counters.count(model, tokens);
                if source == Source::Missing {
                    counters.count_missing_usage(model);
                }
                Some((tokens, source))
            }
        };

        if let Some((entry, (tokens, source))) = self.entry.as_mut().zip(used) {
            let prices = &self.snapshot.rules.limiter.policy.prices;
            entry.model_call(model, tokens, source != Source::Stated, prices);
        }
        if let Some(settlement) = &mut self.settlement {
            settlement.on_tokens(model, used.map(|(tokens, _)| tokens), |limit, cost| {
                if let Some((entry, cost)) = self.entry.as_mut().zip(cost.ok()) {
                    entry.stated_cost(limit, cost);
                }
            });
        }
    }

    /// Where to note that the response is waiting for the client to read it.
    pub fn activity(&self) -> &IdleTracker {
        self.stream.as_deref().unwrap_or(&self.client.peer.activity)
    }

    pub fn is_multiplexed(&self) -> bool {
        self.stream.is_some()
    }
}

impl Drop for RequestContext {
    fn drop(&mut self) {
        self.settle_tokens();
        self.client.peer.activity.ended();
        if self.is_multiplexed() {
            self.client.peer.activity.note_outcome(self.status.is_some());
        }
        let status =
            self.status.or_else(|| StatusCode::from_u16(CLIENT_LEFT).ok()).unwrap_or_default();
        let Snapshot { routes, unrouted, questions, .. } = &*self.snapshot;
        let responses = match self.route {
            Some(route) => &routes[route].responses,
            None if self.client.role.service().is_some() => questions,
            None => unrouted,
        };
        responses.response(status);
        if let Some((log, entry)) =
            self.client.worker.proxy.access_log.as_ref().zip(self.entry.take())
        {
            log.write(&entry, responses.name(), status);
        }
    }
}
