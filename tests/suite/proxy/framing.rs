//! Where an upstream's response ends, and whether its connection can be trusted with the next.

use std::io::{ErrorKind, Read};

use crate::support::{Gate, Upstream};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// Answers `/next` as usual, and anything else with `response`.
fn before(response: &str) -> (Gate, Upstream) {
    let response = response.to_owned();
    let upstream = Upstream::answering(move |request| {
        if request.first_line.contains("/next") { Upstream::OK.into() } else { response.clone() }
    });
    (Gate::start(&upstream.url(), "workers = 1"), upstream)
}

#[test]
fn a_connection_is_kept_only_after_a_response_that_ends_beyond_doubt() {
    let sized = |fields: &str| format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\nhi");
    let chunked = |fields: &str| {
        format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n{fields}\r\n2\r\nhi\r\n0\r\n\r\n")
    };
    let interim = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n";
    for (response, body, kept) in [
        (sized("Content-Length: 2"), "hi", true),
        (sized("Content-Length: 2, 2\r\nContent-Length: 2"), "hi", true),
        ("\r\nHTTP/1.1 200\nContent-Length: 2\n\nhi".into(), "hi", true),
        (interim.to_owned() + &sized("Content-Length: 2"), "hi", true),
        (chunked(""), "hi", true),
        (format!("{CHUNKED}1;a=b\r\nh\r\n01\r\ni\r\n0\r\nX-A: b\r\n\r\n"), "hi", true),
        ("HTTP/1.1 204 No Content\r\n\r\n".into(), "", true),
        ("HTTP/1.1 304 Not Modified\r\nTransfer-Encoding: chunked\r\n\r\n".into(), "", true),
        (sized("Content-Length: 2\r\nConnection: x-a, Close"), "hi", false),
        (sized("Content-Length: 2").replace("1.1", "1.0"), "hi", false),
        (sized("Content-Length: 1"), "h", false),
        (sized("Content-Length: 2") + "HTTP/1.1 418 Forged\r\n\r\n", "hi", false),
        (chunked("Content-Length: junk\r\n"), "hi", false),
        ("HTTP/1.1 204 No Content\r\nContent-Length:\r\n\r\n".into(), "", false),
        (chunked("Content-Length: 99\r\n"), "hi", false),
        ("HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\nhi".into(), "", false),
    ] {
        let (gate, upstream) = before(&response);
        let mut wire = gate.connect();
        let first = wire.send(gate.get("/").bytes()).receive();
        let next = wire.send(gate.get("/next").bytes()).receive();
        assert!(first.status() < 400, "{response:?}");
        assert_eq!((&*first.text(), &*next.text()), (body, "ok"), "{response:?}");
        assert_eq!(upstream.connections(), if kept { 1 } else { 2 }, "{response:?}");
    }
}

#[test]
fn a_head_that_could_be_read_in_two_ways_gets_502() {
    let head = |fields: &str| format!("HTTP/1.1 200 OK\r\n{fields}\r\n\r\n");
    for response in [
        head("Content-Length: 1\r\nContent-Length: 2"),
        head("Content-Length: +1"),
        head("Content-Length:"),
        head("Content-Length: 99999999999999999999"),
        head("Content-Length : 0"),
        head("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"),
        head("Transfer-Encoding: identity"),
        head("X-A: b\r\n folded"),
        head(&format!("X-A: {}", "a".repeat(64 * 1024))),
        head(&["X-A: b"; 101].join("\r\n")),
        CHUNKED.replace("1.1", "1.0"),
        "HTTP/1.1 102 Processing\r\n\r\n".repeat(3000),
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n".into(),
        "SSH-2.0-OpenSSH\r\n".into(),
    ] {
        let (gate, _upstream) = before(&response);
        assert_eq!(gate.get("/").status(), 502, "{response:.80?}");
        assert_eq!(gate.get("/next").send().text(), "ok");
    }
}

#[test]
fn a_broken_chunk_cuts_the_response_short() {
    let long = format!("1;{}\r\na\r\n", "x".repeat(5000));
    for chunk in ["\r\n\r\n", "g\r\n", "1\r\nab\r\n", "1\na\n", "10000000000000000\r\n", &long] {
        let (gate, _upstream) = before(&format!("{CHUNKED}{chunk}0\r\n\r\n"));
        let mut wire = gate.get("/").begin();
        assert!(wire.head().read_body(&mut wire.0).is_err(), "{chunk:.20?}");
    }
}

#[test]
fn a_response_to_head_keeps_its_length_and_its_reason_but_has_no_body() {
    let (gate, upstream) = before("HTTP/1.1 200 Fine\r\nContent-Length: 9\r\n\r\n");
    let mut wire = gate.connect();
    let head = wire.send(gate.call("HEAD", "/").bytes()).head();
    assert_eq!((&*head.first_line, head.number("content-length")), ("HTTP/1.1 200 Fine", 9));
    assert_eq!(wire.send(gate.get("/next").bytes()).receive().text(), "ok");
    assert_eq!(upstream.connections(), 1);
}

#[test]
fn a_response_without_a_length_lasts_until_the_upstream_closes() {
    let upstream = Upstream::scripted(|mut wire, _| {
        wire.receive();
        wire.send("HTTP/1.0 200 OK\r\n\r\nall of it");
    });
    let gate = Gate::start(&upstream.url(), "");
    assert_eq!(gate.get("/").send().text(), "all of it");
}

#[test]
fn a_request_is_framed_by_its_body_whatever_connection_names() {
    let upstream = Upstream::echo();
    let gate = Gate::start(&upstream.url(), "");
    let inner = "GET /inner HTTP/1.1\r\nHost: a\r\n\r\n";
    let call = gate.get("/").header("Connection", "content-length").body(inner);
    assert_eq!(call.send().text(), inner);
}

#[test]
fn an_upload_that_breaks_after_the_response_has_begun_cuts_the_response_short() {
    let upstream = Upstream::scripted(|mut wire, _| {
        wire.head();
        wire.send("HTTP/1.1 200 OK\r\n\r\n").until_closed();
    });
    let gate = Gate::start(&upstream.url(), "");
    let mut wire = gate.call("POST", "/").header("Transfer-Encoding", "chunked").begin();
    let head = wire.head();
    let error = head.read_body(&mut wire.send("zz\r\n").0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn an_upstream_that_answers_early_and_closes_ends_the_upload() {
    let upstream = Upstream::scripted(|mut wire, _| {
        wire.head();
        wire.send("HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\n\r\n");
    });
    let gate = Gate::start(&upstream.url(), "timeouts.stall = '1h'");
    let mut wire = gate.call("POST", "/").header("Content-Length", "9").begin();
    assert_eq!(wire.receive().status(), 413);
    assert_eq!(wire.0.read(&mut [0]).unwrap(), 0);
}
