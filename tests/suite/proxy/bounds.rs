//! What a hostile or careless client can make us hold.

use std::net::TcpStream;

use h2::Reason;

use crate::support::{
    Authority, Call, Gate, Http2, Stack, TRUSTING, Upstream, Wire, eventually,
    on_both_stores_before, tidegate_after,
};

#[test]
fn heads_have_a_size_a_count_and_a_path_length() {
    let Stack { gate, .. } = &Stack::in_memory("");
    let sized = |bytes| gate.get("/").header("Cookie", &"c".repeat(bytes));
    let counted =
        |count| (0..count).fold(gate.get("/"), |call, n| call.header(&format!("x-{n}"), "1"));
    let long = |bytes: usize| gate.get(&"/p".repeat(bytes / 2));
    assert_eq!([sized(60_000), counted(99), long(8192)].map(|call| call.status()), [200; 3]);
    assert_eq!(
        [sized(66_000), sized(200_000), counted(100), long(8194)].map(|call| call.status()),
        [431, 431, 431, 414]
    );
    let odd = |bytes: usize| gate.get(&format!("/%2541%2f;a/b./../c//d{}", "/p".repeat(bytes / 2)));
    assert_eq!([odd(400).status(), odd(8000).status()], [200, 400]);
}

#[test]
fn a_head_a_handshake_and_an_idle_connection_each_have_their_time() {
    let authority = Authority::new();
    let config = format!("timeouts.header = '300ms'\n{}", authority.tls_section());
    let Stack { gate, .. } = &Stack::in_memory(&config);
    gate.connect().until_closed();
    Wire::connect(gate.tls_url()["https://".len()..].parse().unwrap())
        .send([0x16, 3, 1])
        .until_closed();

    // A later head, sent a byte at a time, gets no more time than the first.
    let mut wire = gate.get("/").begin();
    assert_eq!(wire.receive().status(), 200);
    wire.send("GET / HTTP/1.1\r\nX: ");
    eventually("the connection is closed", || wire.try_send("x").is_err());

    let Stack { gate, .. } = &Stack::in_memory("timeouts.idle = '100ms'");
    let mut wire = gate.get("/").begin();
    assert_eq!((wire.receive().status(), wire.until_closed()), (200, vec![]));
}

/// Opens connections, and makes sure that each has been taken on.
fn hold(gate: &Gate, count: usize) -> Vec<Wire> {
    let open = |_| {
        let mut wire = gate.get("/").begin();
        assert_eq!(wire.receive().status(), 200);
        wire
    };
    (0..count).map(open).collect()
}

#[test]
fn a_connection_past_a_bound_is_told_so_and_room_comes_back() {
    let upstream = Upstream::echo();
    for (setting, label) in [("connections", "total"), ("connections_per_address", "per_address")] {
        let gate = Gate::start(&upstream.url(), &format!("bounds.{setting} = 3"));
        let held = hold(&gate, 3);
        let refusal = gate.get("/").send();
        assert_eq!(
            (refusal.status(), &refusal.json()["error"]),
            (503, &"too_many_connections".into())
        );
        assert_eq!(gate.metric(&format!("connections_refused_total{{bound=\"{label}\"")), 1.0);
        drop(held);
        eventually("there is room again", || gate.get("/").status() == 200);
    }
    let trusting =
        Gate::start(&upstream.url(), &format!("bounds.connections_per_address = 3\n{TRUSTING}"));
    hold(&trusting, 5);
}

#[test]
fn upstream_connections_are_bounded_across_workers() {
    let upstream = Upstream::answering(|request| {
        if request.first_line.contains("/hang") { String::new() } else { Upstream::OK.into() }
    });
    let gate = Gate::start(&upstream.url(), "workers = 2\nbounds.upstream_connections = 1");
    // These land on different workers, and each needs the one connection.
    let mut held = hold(&gate, 2);
    held[0].send(gate.get("/hang").bytes());
    eventually("it has arrived", || upstream.requests().len() == 3);
    assert_eq!(gate.get("/").status(), 503);
    drop(held);
    eventually("there is room again", || gate.get("/").status() == 200);
}

#[test]
fn running_out_of_descriptors_pauses_accepting() {
    let upstream = Upstream::echo();
    let gate = Gate::launch(tidegate_after("ulimit -n 64"), &upstream.url(), "workers = 1");
    // Under so low a limit, the admin port can take more than is set aside for it.
    let crowd: Vec<_> = (0..100).map(|_| TcpStream::connect(gate.admin).unwrap()).collect();
    eventually("it cannot accept", || {
        drop(TcpStream::connect(gate.address));
        gate.process.output().contains("cannot accept")
    });
    drop(crowd);
    eventually("it serves again", || gate.get("/").status() == 200);
}

#[test]
fn a_crowd_under_a_low_limit_on_open_files_is_served_or_gets_503_and_is_not_charged() {
    for bounds in ["", "bounds.connections = 1000"] {
        let config = format!("workers = 2\n{bounds}\nlimits.a.rate = '1000/300days'");
        let upstream = Upstream::holding();
        let gate = Gate::launch(tidegate_after("ulimit -n 256"), &upstream.url(), &config);
        let mut crowd: Vec<_> = (0..200).map(|_| gate.connect()).collect();
        // One that has been turned away may be closed already.
        crowd.iter_mut().for_each(|wire| _ = wire.try_send(gate.get("/stream").bytes()));
        let statuses: Vec<_> = crowd.iter_mut().map(|wire| wire.head().status()).collect();
        let served = statuses.iter().filter(|&&status| status == 200).count() as u64;
        assert!(statuses.iter().all(|status| [200, 503].contains(status)), "{statuses:?}");
        assert!(!bounds.is_empty() || served == 64, "{served}");

        assert_eq!(Call::new(gate.admin, "GET", "/healthz").status(), 200);
        gate.reload(&config);
        assert_eq!(gate.metric("config_valid"), 1.0);
        eventually("the crowd is counted", || gate.metric("connections ") > 0.0);
        drop(crowd);
        gate.wait_for_metric("connections ", 0.0);
        assert_eq!(gate.get("/").remaining(), 999 - served);
    }
}

#[test]
fn a_request_that_gets_no_upstream_connection_is_charged_to_no_limit() {
    // Redis gets one worker's refunds and charges in order.
    let config = "workers = 1
        bounds.upstream_connections = 1
        limits.shared.rate = '5/300days'
        limits.local = { rate = '5/300days', scope = 'local' }
        limits.partitioned = { rate = '5/300days', scope = 'partitioned' }";
    on_both_stores_before(Upstream::holding, config, |Stack { gate, .. }| {
        let stream = gate.get("/stream").from("192.0.2.1").hold();
        assert_eq!([(); 3].map(|()| gate.get("/").status()), [503; 3]);
        stream.reset();
        eventually("there is room", || gate.get("/").from("192.0.2.1").status() == 200);
        assert_eq!(gate.get("/").admitted(6), 5);
    });
}

#[test]
fn unasked_ping_acks_write_nothing_to_the_log() {
    let Stack { gate, .. } = &mut Stack::in_memory("");
    let frame = |kind: u8, flags: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 0], payload].concat()
    };
    let mut wire = gate.connect();
    wire.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").send(frame(4, 0, &[]));
    wire.send(frame(6, 1, &[7; 8]).repeat(200)).send(frame(7, 0, &[0; 8])).until_closed();
    gate.stop();
    gate.process.line_with("stopped");
    assert!(gate.process.output().lines().count() < 10, "{}", gate.process.output());
}

#[test]
fn an_abandoned_upload_is_499_and_a_malformed_one_400() {
    let Stack { gate, .. } = &Stack::in_memory("");
    let upload = |field, value| {
        let mut wire =
            gate.call("POST", "/").header(field, value).header("Expect", "100-continue").begin();
        assert_eq!(wire.head().status(), 100);
        wire
    };
    upload("Content-Length", "100").send("half");
    upload("Transfer-Encoding", "chunked").reset();
    gate.wait_for_metric("requests_total{code=\"499\"", 2.0);
    assert_eq!(upload("Transfer-Encoding", "chunked").send("zz\r\n").receive().status(), 400);
    gate.wait_for_metric("requests_total{code=\"400\"", 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn http2_streams_are_bounded_and_a_reset_flood_ends_its_connection() {
    let upstream = Upstream::echo();
    let gate = Gate::start(&upstream.url(), "bounds.streams = 7");
    let mut client = Http2::connect(gate.address).await;
    client.get("/").await.unwrap();
    assert_eq!(client.0.current_max_send_streams(), 7);

    for _ in 0..20_000 {
        if std::future::poll_fn(|cx| client.0.poll_ready(cx)).await.is_err() {
            return assert_eq!(gate.get("/").status(), 200);
        }
        let request = Http2::request("POST", "/").body(()).unwrap();
        if let Ok((_, mut body)) = client.0.send_request(request, false) {
            tokio::task::yield_now().await;
            body.send_reset(Reason::CANCEL);
        }
    }
    panic!("the connection is still open");
}

#[test]
fn a_head_that_cannot_be_parsed_gets_a_problem_document_and_an_upstreams_400_is_left_alone() {
    let upstream =
        Upstream::answering(|_| "HTTP/1.1 400 No\r\nContent-Length: 4\r\n\r\nours".into());
    let gate = Gate::start(&upstream.url(), "");
    let good = "GET / HTTP/1.1\r\nHost: a\r\n";
    for (bad, status, error) in [
        ("nonsense\r\n".into(), 400, "bad_request"),
        (format!("{good}Content-Length: 1\r\nContent-Length: 2\r\n"), 400, "bad_request"),
        (format!("{good}{}", "A: b\r\n".repeat(101)), 431, "head_too_large"),
    ] {
        let old = "GET / HTTP/1.0\r\nConnection: keep-alive\r\n";
        for (earlier, request) in [(0, good), (2, good), (1, old)] {
            let mut wire = gate.connect();
            wire.send(format!("{}{bad}\r\n", format!("{request}\r\n").repeat(earlier)));
            (0..earlier).for_each(|_| assert_eq!(wire.receive().text(), "ours"));
            let reply = wire.receive();
            assert_eq!((reply.status(), &reply.json()["error"]), (status, &error.into()));
        }
    }
}
