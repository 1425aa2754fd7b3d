//! HTTP/1 from client to upstream and back.

use std::sync::mpsc;

use parking_lot::Mutex;

use crate::support::{Gate, Port, Stack, Upstream};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn the_upstream_gets_the_original_request_less_the_hop_by_hop_headers() {
    let Stack { gate, upstream, .. } = &Stack::in_memory("");
    let reply =
        (gate.call("PATCH", "/A/%2e%2E//b;c?d=%2F&e").host("Api.test:81").from("192.0.2.1"))
            .header("Connection", "keep-alive, X-Hop, Host")
            .header("X-Hop", "1")
            .header("Keep-Alive", "timeout=5")
            .header("Upgrade", "h2c")
            .header("Proxy-Authorization", "Basic abc")
            .header("X-Forwarded-Proto", "https")
            .header("X-Reply", "Connection: X-Internal")
            .header("X-Reply", "X-Internal: 1")
            .body("hello")
            .send();
    assert_eq!((reply.text(), reply.header("x-internal")), ("hello".into(), None));

    let mut seen = upstream.last();
    assert_eq!(seen.first_line, "PATCH /A/%2e%2E//b;c?d=%2F&e HTTP/1.1");
    seen.headers.retain(|(name, _)| name != "x-reply");
    seen.headers.sort();
    let headers: Vec<_> =
        seen.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    let expected = [
        "content-length: 5",
        "host: Api.test:81",
        "via: 1.1 tidegate",
        "x-forwarded-for: 192.0.2.1, 127.0.0.1",
        "x-forwarded-host: Api.test:81",
        "x-forwarded-proto: https",
    ];
    assert_eq!(headers, expected);
}

#[test]
fn bodies_stream_both_ways_at_once() {
    let upstream = Upstream::scripted(|mut wire, _| {
        wire.head();
        wire.send(CHUNKED);
        for _ in 0..3 {
            let chunk = wire.chunk().to_uppercase();
            wire.send(format!("1\r\n{chunk}\r\n"));
        }
    });
    let gate = Gate::start(&upstream.url(), "");
    let mut wire = gate.get("/").header("Transfer-Encoding", "chunked").begin();
    assert_eq!(wire.head().status(), 200);
    let echoes = ["a", "b", "c"].map(|chunk| wire.send(format!("1\r\n{chunk}\r\n")).chunk());
    assert_eq!(echoes, ["A", "B", "C"]);
}

#[test]
fn upstream_connections_are_kept() {
    let Stack { gate, upstream, .. } = &Stack::in_memory("workers = 1");
    let chunked = gate.call("POST", "/").header("Transfer-Encoding", "chunked").bytes()
        + "1\r\na\r\n0\r\n\r\n";
    for _ in 0..10 {
        assert_eq!(gate.get("/").status(), 200);
        assert_eq!(gate.call("POST", "/").body("b").send().text(), "b");
        assert_eq!(gate.connect().send(&chunked).receive().text(), "a");
    }
    assert_eq!(upstream.connections(), 1);
}

#[test]
fn a_kept_connection_that_dies_is_retried_only_when_that_is_safe_and_never_charged_twice() {
    let upstream = Upstream::scripted(|mut wire, _| {
        wire.receive();
        wire.send(Upstream::OK);
        let _ = wire.try_receive();
    });
    let gate = Gate::start(&upstream.url(), "workers = 1\nlimits.a.rate = '9/hour'");
    let seen = ["GET", "GET", "POST"].map(|method| {
        let reply = gate.call(method, "/").send();
        (reply.status(), reply.number("x-ratelimit-remaining"))
    });
    assert_eq!((seen, upstream.connections()), ([(200, 8), (200, 7), (502, 6)], 2));
}

#[test]
fn a_missing_broken_or_silent_upstream_gets_a_problem_document() {
    let nobody = Port::reserve();
    let babbling = Upstream::answering(|_| "SSH-2.0\r\n\r\n".into());
    let zipping = Upstream::answering(|_| CHUNKED.replace("chunked", "gzip, chunked"));
    let silent = Upstream::answering(|_| String::new());
    for (url, timeout, status) in [
        (format!("http://{}", nobody.address), "30s", 502),
        (babbling.url(), "30s", 502),
        (zipping.url(), "30s", 502),
        (silent.url(), "100ms", 504),
    ] {
        let gate = Gate::start(&url, &format!("timeouts.response = '{timeout}'"));
        for call in [gate.get("/"), gate.call("POST", "/").body("x")] {
            let reply = call.send();
            assert_eq!(
                (reply.status(), reply.json()["status"].as_u64()),
                (status, Some(status.into()))
            );
        }
    }
}

#[test]
fn a_stream_outlasts_the_response_timeout_and_each_event_arrives_at_once() {
    let (events, queue) = mpsc::channel::<&str>();
    let queue = Mutex::new(queue);
    let upstream = Upstream::scripted(move |mut wire, _| {
        if wire.head().first_line.contains("/events") {
            wire.send(CHUNKED);
            for event in queue.lock().iter() {
                wire.send(format!("1\r\n{event}\r\n"));
            }
        }
        wire.until_closed();
    });
    let gate = Gate::start(&upstream.url(), "timeouts.response = '500ms'");
    let mut wire = gate.get("/events").begin();
    assert_eq!(wire.head().status(), 200);
    for event in ["a", "b"] {
        // Another request timing out shows that the time has passed.
        assert_eq!(gate.get("/silence").status(), 504);
        events.send(event).unwrap();
        assert_eq!(wire.chunk(), event);
    }
}

#[test]
fn a_refusal_comes_instead_of_100_continue() {
    let Stack { gate, upstream, .. } = &Stack::in_memory("limits.a.rate = '1/hour'");
    let call = gate.call("PUT", "/").header("Expect", "100-continue").header("Content-Length", "2");
    let mut wire = call.begin();
    assert_eq!(wire.receive().status(), 100);
    assert_eq!(wire.send("hi").receive().text(), "hi");
    assert_eq!(upstream.last().header("expect"), None);
    assert_eq!(call.status(), 429);
}

#[test]
fn a_client_that_is_still_uploading_receives_the_whole_refusal() {
    let Stack { gate, .. } = &Stack::in_memory("limits.a.rate = '1/hour'");
    assert_eq!(gate.get("/").status(), 200);
    let refusal = gate.call("POST", "/").body(&"x".repeat(30_000_000)).send();
    assert_eq!(refusal.json()["error"], "rate_limit_exceeded");

    // After a small body, even a late one, the connection is good for more.
    let mut wire = gate.call("POST", "/").header("Content-Length", "4").begin();
    assert_eq!(wire.receive().status(), 429);
    assert_eq!(wire.send("late").send(gate.get("/").bytes()).receive().status(), 429);
}

#[test]
fn an_ambiguous_request_never_reaches_the_upstream() {
    let Stack { gate, upstream, .. } = &Stack::in_memory("");
    for (head, status) in [
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nHost:", 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nHost: b", 400),
        ("GET / HTTP/1.1\r\nHost: a@b", 400),
        ("GET / HTTP/1.1\r\nHost: a:80:80", 400),
        ("GET / HTTP/1.1\r\nHost: %61", 400),
        ("GET login HTTP/1.1\r\nHost: a", 400),
        ("GET http://u@a/ HTTP/1.1\r\nHost: a", 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2", 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding : chunked", 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked", 501),
        ("GET * HTTP/1.1\r\nHost: a", 400),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a:443", 501),
    ] {
        assert_eq!(
            gate.connect().send(format!("{head}\r\n\r\n")).receive().status(),
            status,
            "{head}"
        );
    }
    assert_eq!(upstream.connections(), 0);

    assert_eq!(gate.get("http://real.test?a").host("decoy.test").status(), 200);
    let seen = upstream.last();
    assert_eq!((&*seen.first_line, seen.header("host")), ("GET /?a HTTP/1.1", Some("real.test")));
}

#[test]
fn a_request_with_two_framings_is_forwarded_with_one_and_ends_its_connection() {
    let Stack { gate, upstream, .. } = &Stack::in_memory("");
    let call = gate
        .call("POST", "/")
        .header("Content-Length", "40")
        .header("Transfer-Encoding", "chunked");
    let mut wire = gate.connect();
    wire.send(call.bytes() + "1\r\na\r\n0\r\n\r\nGET /smuggled HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!((wire.receive().text(), wire.until_closed()), ("a".into(), vec![]));
    assert_eq!((upstream.requests().len(), upstream.last().header("content-length")), (1, None));
}

#[test]
fn trailers_pass_both_ways_but_carry_no_claims() {
    let upstream = Upstream::answering(|_| {
        CHUNKED.replace("\r\n\r\n", "\r\nTrailer: x-sum\r\n\r\n0\r\nX-Sum: 2\r\n\r\n")
    });
    let gate = Gate::start(&upstream.url(), "");
    let call =
        gate.call("POST", "/").header("Transfer-Encoding", "chunked").header("TE", "trailers");
    let mut wire = call.header("Trailer", "x-sum, x-real-ip, x_api_key, cookie").begin();
    let claims = "X-Real-IP: 192.0.2.1\r\nX_Api_Key: k\r\nCookie: a=b";
    let reply = wire.send(format!("0\r\nX-Sum: 1\r\n{claims}\r\n\r\n")).receive();
    assert_eq!(upstream.last().trailers, [("x-sum".into(), "1".into())]);
    assert_eq!(reply.trailers, [("x-sum".into(), "2".into())]);
}

#[test]
fn a_request_without_a_host_is_limited_as_the_host_that_the_upstream_sees() {
    let Stack { gate, .. } =
        &Stack::in_memory("limits.a = { rate = 'deny', match.host = '127.0.0.1' }");
    assert_eq!(gate.connect().send("GET / HTTP/1.0\r\n\r\n").receive().status(), 403);
}

#[test]
fn a_connection_that_a_client_has_logged_in_serves_no_other_request() {
    let upstream = Upstream::scripted(|mut wire, _| {
        let mut is_logged_in = false;
        while let Ok(request) = wire.try_receive() {
            is_logged_in |= request.header("authorization").is_some();
            let status = if is_logged_in { 200 } else { 401 };
            wire.send(format!("HTTP/1.1 {status} X\r\nContent-Length: 0\r\n\r\n"));
        }
    });
    let Stack { gate, .. } = &Stack::before(upstream, "workers = 1");
    for login in ["NTLM TlRMTVNTUAAD", "negotiate YIIG", "Kerberos YIIG"] {
        assert_eq!(gate.get("/").header("Authorization", login).status(), 200);
        assert_eq!(gate.get("/").status(), 401, "{login}");
    }
}

#[test]
fn a_204_has_no_length_and_a_426_keeps_its_upgrade() {
    let upstream = Upstream::answering(|request| {
        match request.first_line.contains("/old") {
        true => "HTTP/1.1 426 No\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nContent-Length: 0\r\n\r\n".into(),
        false => "HTTP/1.1 204 None\r\nContent-Length: 5\r\n\r\n".into(),
    }
    });
    let gate = Gate::start(&upstream.url(), "");
    assert_eq!(gate.get("/old").send().header("upgrade"), Some("websocket"));
    let head = crate::support::curl(&["--http2-prior-knowledge", "-i", &gate.url()]).unwrap();
    assert!(head.contains("204") && !head.contains("content-length"), "{head}");
}
