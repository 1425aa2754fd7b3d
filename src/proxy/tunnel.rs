//! A WebSocket, once both sides have agreed to it.

use std::time::Duration;

use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{self, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::io::InspectReader;

use super::context::RequestContext;
use super::upstream::Tunnel;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Copies bytes until either side closes, or both have been silent for too long.
pub async fn run(Tunnel { client, mut pooled }: Tunnel, context: RequestContext) {
    let Ok(client) = client.await else { return };
    let Some((from_upstream, mut to_upstream)) = pooled.upgraded() else { return };
    let (from_client, mut to_client) = io::split(TokioIo::new(client));

    let last_activity = Mutex::new(Instant::now());
    let note_activity = |_: &[u8]| *last_activity.lock() = Instant::now();
    let mut from_client = InspectReader::new(from_client, note_activity);
    let mut from_upstream = InspectReader::new(from_upstream, note_activity);
    let deadline = || *last_activity.lock() + context.snapshot.timeouts(context.route).stream;
    let silence = async {
        while deadline() > Instant::now() {
            sleep_until(deadline()).await;
        }
    };
    // WebSocket has no half-close, so the end of one direction is the end of both.
    tokio::select! {
        _ = io::copy(&mut from_client, &mut to_upstream) => {}
        _ = io::copy(&mut from_upstream, &mut to_client) => {}
        () = silence => {}
        () = context.client.worker.drain.over() => {}
    }
    drop(context);
    let shutdowns = async { tokio::join!(to_client.shutdown(), to_upstream.shutdown()) };
    let _ = timeout(SHUTDOWN_TIMEOUT, shutdowns).await;
}
