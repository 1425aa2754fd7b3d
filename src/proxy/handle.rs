//! One request, from top to bottom.

use std::sync::Arc;
use std::time::Instant;

use http::request::Parts;
use http::{Request, Response};
use hyper::body::Incoming;

use super::body::{Content, ResponseBody};
use super::connection::Client;
use super::exchange::Exchange;
use super::problem::Problem;
use super::{Snapshot, forwarding, head, upload};
use crate::engine::{self, Verdict};
use crate::policy::{self, Caller};

pub async fn handle(client: Arc<Client>, request: Request<Incoming>) -> Response<ResponseBody> {
    let exchange = Exchange::begin(client);
    let response = respond(&exchange, request).await;
    exchange.attach_to(response)
}

async fn respond(exchange: &Exchange, request: Request<Incoming>) -> Response<Content> {
    let Exchange { client, snapshot, .. } = exchange;
    let Snapshot { rules, upstream, recorder, .. } = &**snapshot;
    let (worker, metrics) = (&client.worker, &client.worker.proxy.metrics);
    let (mut head, body) = request.into_parts();
    let turn_away = |problem: Problem<'_>, head: &Parts, body| {
        upload::discard(head, body, problem.response(&rules.style), &rules.timeouts)
    };

    // What is left after this is unambiguous, and is what the upstream will see.
    let trusted = rules.identifier.proxies.trusted.contains(client.ip);
    if let Err(problem) = head::accept_request(&mut head) {
        return turn_away(problem, &head, body);
    }
    if !trusted {
        forwarding::strip_claims(&mut head.headers, &rules.identifier);
    }

    let plan = {
        let caller = identify(exchange, &head);
        let (host, target) = (head::host(&head), head::target(&head));
        let request = policy::Request::new(&head.method, host, target, &head.headers);
        engine::plan(&rules.policy, &request, &caller)
    };
    let started = Instant::now();
    let answers = worker.store.charge(&plan.checks).await;
    let verdict = engine::decide(&plan, &answers);
    let decided = Instant::now();
    if !plan.checks.is_empty() {
        metrics.check_duration.observe((decided - started).as_secs_f64());
    }
    recorder.decision(&plan, &answers, &verdict);

    let standing = match verdict {
        Verdict::Admit(standing) => standing,
        Verdict::Refuse(standing, wait) => {
            return turn_away(Problem::Limited(standing, wait), &head, body);
        }
        Verdict::Deny(denial) => return turn_away(Problem::Denied(denial), &head, body),
        Verdict::Unavailable(limit) => return turn_away(Problem::StoreDown(limit), &head, body),
    };

    forwarding::add_ours(&mut head, client);
    let mut response = match upstream.forward(worker.index, head, body, &rules.timeouts).await {
        Ok(response) => {
            metrics.upstream_duration.observe(decided.elapsed().as_secs_f64());
            response
        }
        Err(failure) => Problem::Upstream(failure).response(&rules.style),
    };
    if let Some(standing) = standing {
        rules.style.annotate_admitted(&mut response, &standing);
    }
    response
}

fn identify(exchange: &Exchange, head: &Parts) -> Caller {
    let (identifier, peer) = (&exchange.snapshot.rules.identifier, exchange.client.ip);
    let address = identifier.proxies.client(peer, &head.headers);
    if address.stopped_at_junk {
        exchange.client.worker.proxy.metrics.junk_addresses.inc();
    }
    identifier.identify(address.ip, peer, &head.headers)
}
