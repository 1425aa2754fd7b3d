//! Answers `response.usage_path`: callers ask there where they stand.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Response, StatusCode};

use super::context::RequestContext;
use super::head;
use super::snapshot::Snapshot;
use crate::algorithm::{Check, Quota, Rate};
use crate::clock;
use crate::limiter::{ClientHints, Denial, Problem, Verdict};
use crate::policy::{Body, address_key};
use crate::store::MemoryStore;

/// For each address on each instance: so many at once, and then one a second.
const BURST: u64 = 20;

pub fn is_asked_for(head: &Parts, usage_path: &str) -> bool {
    head.uri.path() == usage_path && [Method::GET, Method::HEAD].contains(&head.method)
}

pub async fn answer<'s>(
    context: &mut RequestContext,
    snapshot: &'s Snapshot,
    hints: &ClientHints,
    head: &Parts,
) -> Result<Response<Bytes>, Problem<'s>> {
    let (limiter, client) = (&snapshot.rules.limiter, context.client.clone());
    // This comes before any key is looked at, so that the path is no place to guess keys.
    let address = limiter.identity.proxies.client(client.peer.ip, &head.headers).ip;
    if let Some(wait) = wait_of(&client.worker.proxy.usage_path_counts, address)
        && !limiter.policy.exempt.contains(address)
    {
        let sentence = "This address asks for its usage too often.";
        let problem =
            Problem::new(StatusCode::TOO_MANY_REQUESTS, "too_many_usage_requests", sentence);
        return Err(Problem { wait: Some(wait), ..problem });
    }

    let identity = limiter.identify(&head.headers, client.peer.ip).await;
    context.identified(|| head::host(head), &identity);
    let denial = limiter
        .select(&head::policy_request(head, false).with_body(Body::Pending), &identity)
        .denial;
    if let Some(denial @ (Denial::Caller | Denial::Unverified(_))) = denial
        && let Some(problem) = Problem::of(Verdict::Deny(denial), Body::Unknown, &limiter.style)
    {
        return Err(problem);
    }
    if !identity.callers.others.is_empty() {
        return Err(Problem::bad_request("The credentials name more than one caller."));
    }

    let standings = limiter.standings(&client.worker.store, &identity.callers.first).await;
    let json = standings.ok().and_then(|standings| serde_json::to_string(&standings).ok());
    let json = json.ok_or(Problem::unavailable("limiter_unavailable", "Usage cannot be read."))?;
    Ok(limiter.style.json_response(json + "\n", hints))
}

fn wait_of(counts: &MemoryStore, address: IpAddr) -> Option<Duration> {
    let quota = Quota::token_bucket(Rate::new(1, Duration::from_secs(1))?, BURST)?;
    counts
        .charge(&[Check::new("usage-path", address_key(address), quota)], clock::now())
        .first()?
        .wait
}
