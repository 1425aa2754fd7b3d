//! One request, from top to bottom.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use http::header::{EXPECT, TE};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::{Body, Incoming};
use tokio::time::Instant;

use super::adaptive_feedback::AdaptiveFeedback;
use super::context::RequestContext;
use super::downstream::{DownstreamConn, drain_body};
use super::request_headers::FilledHeaders;
use super::response_body::ResponseBody;
use super::snapshot::Snapshot;
use super::upstream::{BodyKind, Outbound, Pool, RequestBody, RequestParts, Upload, UpstreamError};
use super::{head, problems, read_body, usage_path, validate};
use crate::limiter::{ClientHints, Problem, Settlement, Verdict};
use crate::policy;

pub async fn handle(
    client: Arc<DownstreamConn>,
    request: Request<Incoming>,
) -> Result<Response<ResponseBody>, Infallible> {
    let (mut head, body) = request.into_parts();
    let mut hints = ClientHints::of(&head.method, &head.headers);
    let (version, awaits_continue) = (head.version, head.headers.contains_key(EXPECT));
    let mut context = RequestContext::begin(client, &head);
    let snapshot = context.snapshot.clone();
    let mut upload = Upload::new(body);

    let response = match respond(&mut context, &snapshot, &mut hints, &mut head, &mut upload).await
    {
        Ok(response) => {
            context.answered(response.status(), Some(response.headers()));
            response
        }
        Err(problem) => {
            context.answered(problem.status, None);
            let rules = &snapshot.rules;
            let routes_own = context.route.and_then(|route| rules.routes[route].templates.as_ref());
            let templates = routes_own.unwrap_or(&rules.limiter.templates);
            let page = templates
                .render(&problem, &head.headers, || context.request_id(&head.headers).into());
            let mut response = rules.limiter.respond(&problem, &hints, page, head.headers);
            if let Some(body) = upload.incoming {
                drain_body::dispose(
                    body,
                    version,
                    awaits_continue,
                    response.headers_mut(),
                    &rules.timeouts,
                );
            }
            response.map(BodyKind::Whole)
        }
    };
    Ok(ResponseBody::attach(response, context, version))
}

async fn respond<'s>(
    context: &mut RequestContext,
    snapshot: &'s Snapshot,
    hints: &mut ClientHints,
    head: &mut Parts,
    upload: &mut Upload,
) -> Result<Response<BodyKind>, Problem<'s>> {
    let Snapshot { rules, recorder, routes, .. } = snapshot;
    let (limiter, peer) = (&rules.limiter, context.client.peer.ip);

    // What is left after this is unambiguous, and is what the upstream will see.
    let has_body = !upload.is_end_stream();
    let websocket = validate::accept_request(head, has_body, peer, rules)?;

    if limiter.style.usage_path.as_ref().is_some_and(|path| usage_path::is_asked_for(head, path)) {
        return Ok(Box::pin(usage_path::answer(context, snapshot, hints, head))
            .await?
            .map(BodyKind::Whole));
    }

    let request = head::policy_request(head, has_body);
    context.route = rules.routes.find(&request);
    let identity = limiter.identify(&head.headers, peer).await;
    if identity.callers.first.ip != peer {
        snapshot.forwarded.note(identity.callers.first.ip);
    }
    let index = context.route.ok_or(problems::NO_ROUTE).and_then(|index| {
        rules.routes[index].guard_credential(limiter, &request, &identity).map(|()| index)
    });
    let index = index.inspect_err(|_| context.identified(|| head::host(head), &identity))?;
    let route = &rules.routes[index];

    // A decision is large. `prepare` and `charge` make it in place, where `check` would copy it.
    let mut decision;
    if limiter.policy.reads_bodies {
        drop(request);
        decision =
            Box::pin(read_body::check(context, snapshot, hints, head, upload, identity)).await?;
    } else {
        decision = limiter.prepare(limiter.select(&request, &identity), identity);
        drop(request);
        limiter.charge(&context.client.worker.store, &mut decision).await;
        context.decided(|| head::host(head), &decision);
        // The first test spares an admitted request the copying of a large `None`.
        if !matches!(decision.verdict, Verdict::Admit { .. })
            && let Some(refusal) =
                Problem::of_decision(&decision, policy::Body::Unknown, &limiter.style)
        {
            return Err(refusal);
        }
    }
    let (info, delay) = (decision.verdict.info(), decision.verdict.delay());
    if !delay.is_zero() {
        Box::pin(context.delay(delay)).await;
    }

    if decision.has_cost_header() {
        head.headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    let set_headers = route.request_headers.as_ref().map(|config| {
        let request_id =
            if config.uses_request_id() { context.request_id(&head.headers) } else { "" }.into();
        let caller = decision.identity.callers.first.clone();
        Box::new(FilledHeaders {
            config: config.clone(),
            caller,
            request_id,
            upstream_host: String::new(),
        })
    });
    let DownstreamConn { worker, peer: client, .. } = &*context.client;
    let upload = RequestBody::new(std::mem::take(upload), head.version, client, limiter, route);
    let message = RequestParts { head, upload, client, set_headers };
    let mut request = Outbound::new(message, &worker.connector, &route.timeouts, websocket);
    if hints.is_grpc() {
        request.treat_as_grpc(delay);
    }
    let feedback = AdaptiveFeedback::of(&decision, limiter, &request);
    let (sent, mut has_connected) = (Instant::now(), false);
    let result = {
        let on_connected = |pool: &Pool| {
            has_connected = true;
            decision.confirm();
            context.token_meter.iter_mut().for_each(|meter| meter.on_sent());
            context
                .entry
                .iter_mut()
                .for_each(|entry| entry.upstream = Some(pool.address.to_string()));
        };
        let forwarding =
            pin!(routes[index].upstream.forward(&mut request, sent, &rules.bounds, on_connected));
        match feedback {
            Some(feedback) => Box::pin(feedback.watch(forwarding)).await,
            None => forwarding.await,
        }
    };
    if matches!(result, Err(UpstreamError::Busy)) && !has_connected {
        decision.cancel();
        context.entry.iter_mut().for_each(|entry| entry.cancel_costs());
        // The rate-limit headers would count the charge that has just been given back.
        return Err(problems::TOO_MANY_CONNECTIONS);
    }
    context.settlement = Settlement::new(&mut decision, limiter);
    context.has_client_left = matches!(result, Err(UpstreamError::ClientLeft));
    let mut response = result.map_err(|error| Problem { info, ..problems::of_upstream(&error) })?;
    recorder.upstream_answered(sent.elapsed());

    let status = response.status();
    if let Some(meter) = &mut context.token_meter {
        meter.on_head(status, response.headers_mut());
    }
    if let Some(headers) =
        hints.model_api.take().filter(|_| status != StatusCode::TOO_MANY_REQUESTS)
    {
        response.headers_mut().extend(*headers);
    }
    limiter.style.annotate_admitted(&mut response, info.as_ref(), decision.shadow_denials());
    Ok(response)
}
