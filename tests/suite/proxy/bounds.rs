//! What a hostile or careless client can make us hold.

use std::net::TcpStream;
use std::process::Command;

use h2::Reason;

use crate::support::{Authority, Gate, Http2, Stack, TRUSTING, Upstream, Wire, eventually};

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
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 64 && exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_tidegate")]);
    let gate = Gate::launch(command, &upstream.url(), "workers = 1\nbounds.connections = 1000");
    let crowd: Vec<_> = (0..100).map(|_| TcpStream::connect(gate.address).unwrap()).collect();
    gate.process.line_with("cannot accept");
    drop(crowd);
    eventually("it serves again", || gate.get("/").status() == 200);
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
