//! One request, from top to bottom.

use std::sync::Arc;
use std::time::Instant;

use http::request::Parts;
use http::{Request, Response};
use hyper::body::{Body, Incoming};

use super::client::Client;
use super::exchange::Exchange;
use super::reply::{Audience, Content, Problem, ResponseBody};
use super::snapshot::Snapshot;
use super::upstream::{Outbound, Upload};
use super::{forwarding, head};
use crate::clock;
use crate::engine::{self, Verdict};
use crate::policy::{self, Caller};

pub async fn handle(client: Arc<Client>, request: Request<Incoming>) -> Response<ResponseBody> {
    let (head, body) = request.into_parts();
    let audience = Audience::of(&head);
    let mut exchange = Exchange::begin(client, &head);
    let snapshot = exchange.snapshot.clone();
    let mut unread = Some(body);

    let response = match respond(&mut exchange, &snapshot, &audience, head, &mut unread).await {
        Ok(response) => {
            exchange.status = Some(response.status());
            response
        }
        Err(problem) => {
            exchange.status = Some(problem.status());
            let response = problem.response(&snapshot.rules.style, &audience);
            audience.discard(unread, response, &snapshot.rules.timeouts)
        }
    };
    exchange.attach_to(response, &audience)
}

async fn respond<'s>(
    exchange: &mut Exchange,
    snapshot: &'s Snapshot,
    audience: &Audience,
    mut head: Parts,
    body: &mut Option<Incoming>,
) -> Result<Response<Content>, Problem<'s>> {
    let Snapshot { rules, recorder, routes, .. } = snapshot;

    // What is left after this is unambiguous, and is what the upstream will see.
    let has_body = body.as_ref().is_some_and(|body| !body.is_end_stream());
    let websocket = head::accept_request(&mut head, has_body)?;
    rules.routes.fill_in_host(&mut head);
    forwarding::strip_claims(&mut head.headers, exchange.client.ip, &rules.identifier);

    let caller = identify(exchange, &head);
    exchange.log(|entry| entry.request(head::host(&head), &caller));
    let (route, plan) = {
        let (host, target) = (head::host(&head), head::target(&head));
        let request =
            policy::Request::new(&head.method, host, target, &head.headers).with_body(has_body);
        let route = rules.routes.find(&request).ok_or(Problem::NoRoute)?;
        (route, engine::plan(&rules.policy, &request, &caller))
    };
    exchange.route = Some(route);

    let started = Instant::now();
    let answers = exchange.client.worker.store.charge(&plan.checks).await;
    let verdict = engine::decide(&plan, &answers);
    let decided = Instant::now();
    recorder.decision(&plan, &answers, &verdict, decided - started);
    exchange.log(|entry| entry.decision(&plan, &verdict, clock::now()));

    let standing = match verdict {
        Verdict::Admit(standing) => standing,
        Verdict::Refuse(standing, wait) => return Err(Problem::Limited(standing, wait)),
        Verdict::Deny(denial) => return Err(Problem::Denied(denial)),
        Verdict::Unavailable(limit) => return Err(Problem::StoreDown(limit)),
    };

    forwarding::add_ours(&mut head, &exchange.client);
    let upload = Upload::new(body.take(), &exchange.client);
    let request = Outbound::new(head, upload, websocket, audience.is_grpc());
    let forwarded = routes[route].upstream.forward(exchange.client.worker.index, request, rules);
    let mut response = forwarded.await.map_err(|failure| Problem::Upstream(failure, standing))?;
    recorder.upstream_answered(decided.elapsed());

    if let Some(standing) = standing {
        rules.style.annotate_admitted(&mut response, &standing);
    }
    Ok(response)
}

fn identify(exchange: &Exchange, head: &Parts) -> Caller {
    let (identifier, peer) = (&exchange.snapshot.rules.identifier, exchange.client.ip);
    let address = identifier.proxies.client(peer, &head.headers);
    if address.stopped_at_junk {
        exchange.client.worker.proxy.metrics.junk_addresses.inc();
    }
    identifier.identify(address.ip, peer, &head.headers)
}
