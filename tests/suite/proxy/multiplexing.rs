//! Requests that share an HTTP/2 connection to the upstream.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::Response;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::Barrier;

use crate::support::{Gate, Http2, serve_http2};

/// Answers once so many requests are open. Returns its URL, and its count of connections.
async fn gathering(requests: usize, streams_each: u32) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let (url, connections) =
        (format!("h2c://{}", listener.local_addr().unwrap()), Arc::<AtomicUsize>::default());
    let (all_here, count) = (Arc::new(Barrier::new(requests)), connections.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            count.fetch_add(1, SeqCst);
            let handshake = h2::server::Builder::new()
                .max_concurrent_streams(streams_each)
                .handshake::<_, Bytes>(stream);
            let all_here = all_here.clone();
            tokio::spawn(async move {
                let mut connection = handshake.await.unwrap();
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    let all_here = all_here.clone();
                    tokio::spawn(async move {
                        all_here.wait().await;
                        respond.send_response(Response::new(()), true).unwrap();
                    });
                }
            });
        }
    });
    (url, connections)
}

#[tokio::test(flavor = "multi_thread")]
async fn many_streams_take_a_few_connections_and_none_waits_behind_the_upstreams_limit() {
    for (requests, streams_each, expected) in [(500, 1000, 4), (30, 10, 3)] {
        let (url, connections) = gathering(requests, streams_each).await;
        let gate = Gate::start(&url, "workers = 1\nbounds.streams = 500");
        let (mut client, mut responses) = (Http2::connect(gate.address).await, Vec::new());
        for _ in 0..requests {
            responses.push(client.begin(Http2::request("GET", "/"), true).await.0);
        }
        assert!(try_join_all(responses).await.unwrap().iter().all(|own| own.status() == 200));
        assert_eq!(connections.load(SeqCst), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_does_not_read_holds_up_no_other() {
    const SIZE: usize = 4 << 20;
    let url = serve_http2(|_, mut respond| async move {
        let mut body = respond.send_response(Response::new(()), false).unwrap();
        body.send_data(vec![0; SIZE].into(), true).unwrap();
    });
    let gate = Gate::start(&url.await, "workers = 1");
    let mut client = Http2::connect(gate.address).await;
    let _unread = [client.get("/").await, client.get("/").await];
    assert_eq!(Http2::drain(client.get("/").await.unwrap().into_body()).await.unwrap(), SIZE);
}

/// Takes a whole request, and then says with GOAWAY that it has processed no stream.
async fn going_away() -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let url = format!("h2c://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.read_exact(&mut [0; 24]).await.unwrap();
        stream.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).await.unwrap();
        let mut head = [0; 9];
        while stream.read_exact(&mut head).await.is_ok() {
            let mut payload = vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))];
            stream.read_exact(&mut payload).await.unwrap();
            let answer = match (head[3], head[4] & 1) {
                (6, 0) => [&[0, 0, 8, 6, 1, 0, 0, 0, 0], &payload[..]].concat(),
                (0, 1) => [[0, 0, 8, 7, 0, 0, 0, 0, 0].as_slice(), &[0; 8]].concat(),
                _ => continue,
            };
            stream.write_all(&answer).await.unwrap();
        }
    });
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn a_post_that_goaway_left_unprocessed_goes_to_the_next_address_with_its_body() {
    let echo = serve_http2(|request, mut respond| async move {
        let text = request.into_body().data().await.unwrap().unwrap();
        respond.send_response(Response::new(()), false).unwrap().send_data(text, true).unwrap();
    });
    let gate =
        Gate::start(&format!("{} {}", going_away().await, echo.await), "limits.a.rate = '5/hour'");
    let reply = gate.call("POST", "/").body("one order").send();
    assert_eq!((&*reply.text(), reply.number("x-ratelimit-remaining")), ("one order", 4));
}
