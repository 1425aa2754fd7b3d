//! Peers that stall, die or leave, at each phase of a request.

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::sync::mpsc;

use bytes::Bytes;
use h2::Reason;
use rustix::process::Signal;
use socket2::{Domain, Socket, Type};

use crate::support::{Gate, Http2, PATIENCE, Upstream, curl, serve_http2};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n";
const SIZED: &str = "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf";
const HASTY: &str = "timeouts = { response = '200ms', stall = '200ms', stream = '200ms' }";

#[test]
fn a_response_that_breaks_off_never_looks_complete() {
    for (sent, stalls, status) in [
        ("", false, Some("502")),
        ("", true, Some("504")),
        ("HTTP/1.1 200 OK\r\nCont", false, Some("502")),
        ("HTTP/1.1 200 OK\r\nCont", true, Some("504")),
        (SIZED, false, None),
        (SIZED, true, None),
        (CHUNKED, false, None),
        (CHUNKED, true, None),
    ] {
        let upstream = Upstream::scripted(move |mut wire, _| {
            wire.receive();
            wire.send(sent);
            if stalls {
                wire.until_closed();
            }
        });
        let timeouts = match (stalls, status) {
            (false, _) => "",
            (true, Some(_)) => HASTY,
            (true, None) => "timeouts = { stall = '200ms', stream = '200ms' }",
        };
        let gate = Gate::start(&upstream.url(), timeouts);
        for version in ["--http1.0", "--http1.1", "--http2-prior-knowledge"] {
            let result = curl(&[version, "-o", "/dev/null", "-w", "%{http_code}", &gate.url()]);
            assert_eq!(result.as_deref().ok(), status, "{sent:?} {stalls} {version}: {result:?}");
            assert!(!format!("{result:?}").contains("timed out"));
        }
    }
}

#[test]
fn an_http_10_client_that_pauses_near_the_end_gets_the_whole_body_or_a_reset() {
    // Some of these fill the sockets with only their last bytes to go.
    let sizes: Vec<usize> = (120_000..170_000).step_by(2000).collect();
    let upstream = Upstream::scripted(|mut wire, _| {
        let size: usize = wire.head().first_line.split(['/', ' ']).nth(2).unwrap().parse().unwrap();
        let chunk = format!("3e8\r\n{}\r\n", "x".repeat(1000));
        let body = chunk.repeat(size / 1000) + "0\r\n\r\n";
        let _ =
            wire.try_send(format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{body}"));
    });
    let mut gate = Gate::start(&upstream.url(), "timeouts.drain = '500ms'");
    let begin = |size: &usize| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        socket.connect(&gate.address.into()).unwrap();
        socket.send(format!("GET /{size} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        socket.peek(&mut [MaybeUninit::uninit()]).unwrap();
        socket
    };
    let clients: Vec<_> = sizes.iter().map(begin).collect();
    gate.process.signal(Signal::TERM);
    gate.process.wait();
    for (mut client, size) in clients.into_iter().zip(sizes) {
        let mut response = String::new();
        if client.read_to_string(&mut response).is_ok() {
            assert_eq!(response.split_once("\r\n\r\n").unwrap().1.len(), size);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_http2_upstream_that_resets_politely_does_not_look_complete_either() {
    let (go, stop) = tokio::sync::watch::channel(false);
    let upstream = serve_http2(move |_, mut respond| {
        let mut stop = stop.clone();
        async move {
            let mut body = respond.send_response(http::Response::new(()), false).unwrap();
            body.send_data(Bytes::from("half"), false).unwrap();
            stop.wait_for(|stop| *stop).await.unwrap();
            body.send_reset(Reason::NO_ERROR);
        }
    });
    let gate = Gate::start(&upstream.await, "");
    let mut wire = gate.get("/").begin();
    let head = wire.head();
    let response = Http2::connect(gate.address).await.get("/").await.unwrap();
    go.send(true).unwrap();
    assert!(head.read_body(&mut wire.0).is_err());
    assert_eq!(
        Http2::drain(response.into_body()).await.unwrap_err().reason(),
        Some(Reason::INTERNAL_ERROR)
    );
}

/// An upstream that reads a head, sends `reply`, and reports all that it gets until it is closed.
fn listener(reply: &'static str) -> (Upstream, mpsc::Receiver<String>) {
    let (report, reports) = mpsc::channel();
    let upstream = Upstream::scripted(move |mut wire, _| {
        report.send(wire.head().first_line).unwrap();
        let rest = wire.send(reply).until_closed();
        let _ = report.send(String::from_utf8_lossy(&rest).into());
    });
    (upstream, reports)
}

#[test]
fn a_client_that_leaves_cancels_its_upstream_request() {
    for reply in ["", CHUNKED] {
        let (upstream, reports) = listener(reply);
        let gate = Gate::start(&upstream.url(), "");
        let mut wire = gate.get("/").begin();
        reports.recv_timeout(PATIENCE).unwrap();
        let status = if reply.is_empty() { 499 } else { wire.head().status() };
        drop(wire);
        assert_eq!(reports.recv_timeout(PATIENCE).unwrap(), "");
        gate.wait_for_metric(&format!("requests_total{{code=\"{status}\""), 1.0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_that_breaks_off_never_looks_complete() {
    let (upstream, reports) = listener("");
    let gate = Gate::start(&upstream.url(), "");
    let is_unfinished = || !reports.recv_timeout(PATIENCE).unwrap().contains("0\r\n\r\n");

    let mut wire = gate.call("POST", "/").header("Transfer-Encoding", "chunked").begin();
    reports.recv_timeout(PATIENCE).unwrap();
    assert_eq!(wire.send("4\r\nhalf\r\nzz\r\n").receive().status(), 400);
    assert!(is_unfinished());

    let mut client = Http2::connect(gate.address).await;
    for reason in [Reason::CANCEL, Reason::NO_ERROR] {
        let (_response, mut body) = client.begin(Http2::request("POST", "/"), false).await;
        reports.recv_timeout(PATIENCE).unwrap();
        body.send_reset(reason);
        assert!(is_unfinished());
    }
}

#[test]
fn a_stalled_upload_is_blamed_on_the_side_that_stalled() {
    let (upstream, _reports) = listener("");
    let gate = Gate::start(&upstream.url(), HASTY);
    assert_eq!(
        gate.call("PUT", "/").header("Content-Length", "9").begin().send("half").receive().status(),
        408
    );

    let (keep, _kept) = mpsc::channel();
    let deaf = Upstream::scripted(move |wire, _| drop(keep.send(wire)));
    let gate = Gate::start(&deaf.url(), "timeouts.stall = '1s'");
    assert_eq!(gate.call("PUT", "/").body(&"x".repeat(50_000_000)).status(), 504);
}

fn turning_uploads_away() -> Upstream {
    Upstream::scripted(|mut wire, _| {
        wire.head();
        wire.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n");
    })
}

#[test]
fn curl_gets_early_answers_and_refusals_while_it_uploads_over_http2() {
    let upstream = turning_uploads_away();
    let gate = Gate::start(&upstream.url(), "limits.a.rate = '5/day'");
    let file = gate.folder.path().join("upload").display().to_string();
    std::fs::write(&file, vec![0; 5_000_000]).unwrap();
    let report = ["--http2-prior-knowledge", "-o", "/dev/null", "-w", "%{http_code}"];
    let status = |()| curl(&[&report[..], &["-T", &file, &gate.url()]].concat()).unwrap();
    assert_eq!([[(); 5].map(status), [(); 5].map(status)], [["413"; 5], ["429"; 5]]);
}

#[test]
fn an_early_answer_to_an_upload_gets_through() {
    let upstream = turning_uploads_away();
    let gate = Gate::start(&upstream.url(), "");
    let call = gate.call("PUT", "/").body(&"x".repeat(5_000_000));
    assert_eq!([(); 12].map(|()| call.status()), [413; 12]);
}

#[test]
fn an_upstream_that_answers_first_still_gets_the_whole_upload() {
    let (upstream, reports) = listener("HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n");
    let gate = Gate::start(&upstream.url(), "");
    let mut wire = gate.call("PUT", "/").header("Content-Length", "4").begin();
    assert_eq!(wire.receive().status(), 202);
    wire.send("late");
    assert_eq!(reports.iter().nth(1).unwrap(), "late");
}

/// An upstream whose responses never end. It reports when it is cut off.
fn firehose() -> (Upstream, mpsc::Receiver<()>) {
    let (report, reports) = mpsc::channel();
    let upstream = Upstream::scripted(move |mut wire, _| {
        if wire.head().first_line.contains("/endless") {
            wire.send("HTTP/1.1 200 OK\r\n\r\n");
            let _ = io::copy(&mut io::repeat(0), wire.0.get_mut());
            let _ = report.send(());
        }
        let _ = wire.try_send(Upstream::OK);
    });
    (upstream, reports)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_does_not_read_loses_that_response_alone() {
    let (upstream, reports) = firehose();
    let gate = Gate::start(&upstream.url(), "timeouts.stall = '500ms'");
    let _unread = gate.get("/endless").begin();
    reports.recv_timeout(PATIENCE / 2).unwrap();

    let mut client = Http2::connect(gate.address).await;
    let _unread = client.get("/endless").await.unwrap();
    reports.recv_timeout(PATIENCE / 2).unwrap();
    assert_eq!(client.get("/").await.unwrap().status(), 200);
}

#[test]
fn a_gigabyte_goes_each_way_in_constant_memory() {
    const SIZE: u64 = 1 << 30;
    let pour = |wire: &mut crate::support::Wire| {
        (0..SIZE >> 20).for_each(|_| _ = wire.send(vec![0; 1 << 20]));
    };
    let swallow = |wire: &mut crate::support::Wire| {
        let mut body = io::BufReader::with_capacity(1 << 20, (&mut wire.0).take(SIZE));
        assert_eq!(io::copy(&mut body, &mut io::sink()).unwrap(), SIZE);
    };
    let upstream = Upstream::scripted(move |mut wire, _| {
        wire.head();
        swallow(&mut wire);
        pour(wire.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n")));
    });
    let gate = Gate::start(&upstream.url(), "");
    let before = gate.process.resident_megabytes();
    let mut wire = gate.call("PUT", "/").header("Content-Length", &SIZE.to_string()).begin();
    pour(&mut wire);
    let after_upload = gate.process.resident_megabytes();
    assert_eq!(wire.head().status(), 200);
    swallow(&mut wire);
    assert!(after_upload.max(gate.process.resident_megabytes()) < before + 30);
}
