//! A WebSocket, once both sides have agreed to it.

use std::time::Duration;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{self, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::io::InspectReader;

use super::exchange::Exchange;
use super::upstream::Lease;

const GOODBYE: Duration = Duration::from_secs(5);

pub struct Tunnel {
    pub client: OnUpgrade,
    pub lease: Lease,
}

impl Tunnel {
    /// Copies bytes until either side closes, or both have been silent for too long.
    pub async fn run(self: Box<Self>, exchange: Exchange) {
        let Self { client, mut lease } = *self;
        let Ok(client) = client.await else { return };
        let Some((from_upstream, mut to_upstream)) = lease.upgraded() else { return };
        let (from_client, mut to_client) = io::split(TokioIo::new(client));

        let heard = Mutex::new(Instant::now());
        let hear = |_: &[u8]| *heard.lock() = Instant::now();
        let mut from_client = InspectReader::new(from_client, hear);
        let mut from_upstream = InspectReader::new(from_upstream, hear);
        let deadline = || *heard.lock() + exchange.snapshot.rules.timeouts.stream;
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
            () = exchange.client.worker.drain.over() => {}
        }
        drop(exchange);
        let goodbyes = async { tokio::join!(to_client.shutdown(), to_upstream.shutdown()) };
        let _ = timeout(GOODBYE, goodbyes).await;
    }
}
