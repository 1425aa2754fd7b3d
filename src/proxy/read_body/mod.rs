//! Decides a request under a config whose limits read bodies.
//!
//! `buffer.rs` collects a body within the bounds that `../body_budget.rs` keeps.

mod buffer;

use http::HeaderValue;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH};
use http::request::Parts;
use hyper::body::Body as _;

use self::buffer::Buffer;
use super::context::RequestContext;
use super::head;
use super::snapshot::Snapshot;
use super::token_meter::TokenMeter;
use super::upstream::Upload;
use crate::body::BodyError;
use crate::identity::IdentityResult;
use crate::limiter::{ClientHints, Decision, Problem};
use crate::llm::{self, ModelCall};
use crate::policy::Body;

/// A larger body is parsed on another thread, so that the worker's other requests do not wait.
const MAX_PARSED_HERE: usize = 2 << 20;

/// Leaves in `upload` what is to be forwarded.
pub async fn check<'s>(
    context: &mut RequestContext,
    snapshot: &'s Snapshot,
    hints: &mut ClientHints,
    head: &mut Parts,
    upload: &mut Upload,
    identity: IdentityResult,
) -> Result<Decision<'s>, Problem<'s>> {
    let (limiter, client, has_body) =
        (&snapshot.rules.limiter, context.client.clone(), !upload.is_end_stream());
    let store = &client.worker.store;
    let Some(reader) = limiter.body_reader(&head::policy_request(head, has_body), &identity) else {
        let decision = limiter.check(store, &head::policy_request(head, has_body), identity);
        return conclude(context, snapshot, hints, head, decision.await, Body::Unknown);
    };
    hints.model_api = reader.is_model_api.then(Box::default);
    let identity = match limiter
        .check_head(store, head::policy_request(head, has_body), identity)
        .await
    {
        Ok(identity) => identity,
        Err(refusal) => return conclude(context, snapshot, hints, head, refusal, Body::Pending),
    };

    let mut buffer = Buffer::new(&client.worker.proxy.body_budget);
    let collected = match reader.error_in_head() {
        Some(error) if has_body => Err(error.clone()),
        _ => buffer.fill(upload, &snapshot.rules).await,
    };
    let body = match collected {
        Ok(()) => parse(&mut buffer.bytes, move |bytes| reader.read(bytes)).await.flatten(),
        Err(error) => Err(error),
    };
    let decision = {
        let request = head::policy_request(head, has_body).with_body(Body::Read(&body));
        limiter.check(store, &request, identity)
    };
    let decision = decision.await;

    let call = Body::Read(&body).call().filter(|_| decision.is_metered);
    if let Some(ModelCall { model, estimate, .. }) = call {
        context.log(|entry| entry.model_call(model, *estimate, true, &limiter.policy.prices));
    }
    let decision = conclude(context, snapshot, hints, head, decision, Body::Read(&body))?;
    // Only shadow limits wanted this body, but without its end it cannot be forwarded either.
    if let Err(error @ (BodyError::Stalled | BodyError::Incomplete)) = &body {
        return Err(Problem::of_body(error));
    }
    if let Some(call) = call {
        let meter = prepare_call(call.clone(), head, &mut buffer.bytes).await;
        context.token_meter = Some(Box::new(meter.map_err(|error| Problem::of_body(&error))?));
    }
    upload.put_back(buffer.freeze());
    Ok(decision)
}

fn conclude<'s>(
    context: &mut RequestContext,
    snapshot: &'s Snapshot,
    hints: &mut ClientHints,
    head: &Parts,
    decision: Decision<'s>,
    body: Body<'_>,
) -> Result<Decision<'s>, Problem<'s>> {
    let style = &snapshot.rules.limiter.style;
    context.decided(|| head::host(head), &decision);
    let mut problem = Problem::of_decision(&decision, body, style);
    if let Some(headers) = &mut hints.model_api {
        **headers = style.model_api_headers(&decision);
        problem
            .iter_mut()
            .for_each(|problem| problem.explain_for_model_api(&decision, body.call()));
    }
    problem.map_or(Ok(decision), Err)
}

async fn parse<T: Send + 'static>(
    bytes: &mut Vec<u8>,
    parser: impl FnOnce(&mut Vec<u8>) -> T + Send + 'static,
) -> Result<T, BodyError> {
    if bytes.len() <= MAX_PARSED_HERE {
        return Ok(parser(bytes));
    }
    let mut moved = std::mem::take(bytes);
    let parsed = tokio::task::spawn_blocking(move || (parser(&mut moved), moved)).await;
    let result;
    (result, *bytes) = parsed.or(Err(BodyError::Incomplete))?;
    Ok(result)
}

/// Makes sure that the response will state its usage where it can be read.
async fn prepare_call(
    call: ModelCall,
    head: &mut Parts,
    body: &mut Vec<u8>,
) -> Result<TokenMeter, BodyError> {
    head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let has_asked_for_usage = call.needs_usage_option && parse(body, llm::ask_for_usage).await?;
    if has_asked_for_usage && head.headers.contains_key(CONTENT_LENGTH) {
        head.headers.insert(CONTENT_LENGTH, body.len().into());
    }
    Ok(TokenMeter::new(call, has_asked_for_usage))
}
