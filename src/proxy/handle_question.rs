//! One question to the decision service, from top to bottom.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::context::RequestContext;
use super::downstream::DownstreamConn;
use super::response_body::ResponseBody;
use super::upstream::BodyKind;
use crate::clock;
use crate::decision_service::{Answer, DecisionService, Parsed, Question, Reply, Unreadable};
use crate::identity::request_id;
use crate::limiter::Verdict;
use crate::telemetry::AccessEntry;

pub async fn handle_question(
    client: Arc<DownstreamConn>,
    service: Arc<DecisionService>,
    request: Request<Incoming>,
) -> Result<Response<ResponseBody>, Infallible> {
    let (head, body) = request.into_parts();
    let version = head.version;
    let mut context = RequestContext::begin(client, &head);

    let (status, Reply { response, trailers }) = reply(&mut context, &service, head, body).await;
    context.answered(status, None);
    let response = response.map(|body| match trailers {
        Some(trailers) => BodyKind::WithTrailers(body, Some(trailers)),
        None => BodyKind::Whole(body),
    });
    Ok(ResponseBody::attach(response, context, version))
}

/// Also returns the status that stands for the answer in logs and metrics.
async fn reply(
    context: &mut RequestContext,
    service: &DecisionService,
    head: Parts,
    body: Incoming,
) -> (StatusCode, Reply) {
    let (snapshot, client) = (context.snapshot.clone(), context.client.clone());
    let (limiter, worker, asker) = (&snapshot.rules.limiter, &client.worker, client.peer.ip);
    if let Err(problem) = service.check_asker(asker) {
        return (problem.status, Reply::error(limiter, &problem));
    }

    let (protocol, deadline) = (service.protocol, service.protocol.deadline(&head));
    let body = match protocol.max_body() {
        Some(max) if !body.is_end_stream() => {
            let reading =
                timeout(snapshot.rules.timeouts.header, Limited::new(body, max).collect());
            match reading.await {
                Ok(Ok(body)) => Ok(body.to_bytes()),
                Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Unreadable::TooLarge),
                Ok(Err(_)) | Err(_) => Err(Unreadable::Incomplete),
            }
        }
        _ => Ok(Bytes::new()),
    };
    let (format, question) = match protocol.read(head, body, limiter, worker.drain.has_begun()) {
        Parsed::Question(format, question) => (format, question),
        Parsed::Immediate(status, reply) => return (status, reply),
    };
    if let Ok(question) = &question {
        let (method, path) = (&question.method, question.path());
        context.log(|entry| {
            *entry = AccessEntry::new(method, path, asker, clock::now());
            entry.set_ids(request_id(Some(&question.headers)), &question.headers);
        });
    }
    let mut question = match question.and_then(Question::validate) {
        Ok(question) => question,
        Err(problem) => {
            let answer = Answer::refusal(limiter, &problem, &HeaderMap::new());
            return (problem.status, format.write(answer));
        }
    };
    question.options.deadline = deadline;

    let decision = question.decide(limiter, &worker.store, asker).await;
    context.decided(|| &question.host, &decision);
    if matches!(decision.verdict, Verdict::Admit { .. }) && decision.charges().next().is_none() {
        worker.proxy.metrics.unmatched_questions.with_label_values(&[protocol.name()]).inc();
    }
    if !decision.verdict.delay().is_zero() {
        Box::pin(context.delay(decision.verdict.delay())).await;
    }
    let answer = Answer::of(limiter, &decision, &question.headers);
    (answer.response.status(), format.write(answer))
}
