//! Asks an address for the path of `health_check`.

use std::net::Ipv4Addr;
use std::time::Duration;

use http::header::{HOST, USER_AGENT};
use http::uri::PathAndQuery;
use http::{Request, StatusCode};
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::connection::{Connection, Protocol};
use super::pool::Pool;
use super::{RequestBody, RequestParts};
use crate::proxy::downstream::{self, IdleTracker, Peer};
use crate::proxy::write_batch::WriteBatcher;

const TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run(pool: &Pool, path: &PathAndQuery, write_batcher: &WriteBatcher) {
    let cause = match timeout(TIMEOUT, ask(pool, path, write_batcher)).await {
        Ok(Ok(status)) if status.is_success() || status.is_redirection() => None,
        Ok(Ok(status)) => Some(format!("it answered {status}")),
        Ok(Err(error)) => Some(format!("{error:#}")),
        Err(_) => Some(format!("no answer within {TIMEOUT:?}")),
    };
    match (pool.health.checked(cause.is_none()), cause) {
        (true, Some(cause)) => warn!(upstream = %pool, cause, "an upstream fails its health check"),
        (true, None) => info!(upstream = %pool, "the upstream passes its health check again"),
        (false, _) => {}
    }
}

async fn ask(
    pool: &Pool,
    path: &PathAndQuery,
    write_batcher: &WriteBatcher,
) -> anyhow::Result<StatusCode> {
    let origin = &pool.target.origin;
    let protocol = Protocol::for_probes(origin);
    let mut connection =
        Connection::open(&pool.target, &pool.address, protocol, write_batcher).await?;
    pool.health.set_reachable(true, Instant::now());

    let request = Request::get(path.clone())
        .header(HOST, origin.authority())
        .header(USER_AGENT, "tidegate-health-check");
    let (mut head, ()) = request.body(())?.into_parts();
    let activity = IdleTracker::of_connection(Instant::now());
    let client = &Peer::new(Ipv4Addr::LOCALHOST.into(), downstream::Scheme::Http, activity);
    let mut message =
        RequestParts { head: &mut head, upload: RequestBody::default(), client, set_headers: None };
    Ok(connection.send(&mut message).await?.status())
}
