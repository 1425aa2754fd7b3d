//! Addresses that fail, and connections that an upstream closes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use crate::support::{ADMIN, Gate, Upstream, eventually, in_parallel};

const CLOSES: u16 = 0;
const HANGS: u16 = 1;

/// Behaves as the number says, but answers 503 at `/bad`, and at `/healthz` unless it is 200.
fn flaky(at_first: u16) -> (Upstream, Arc<AtomicU16>) {
    let behaviour = Arc::new(AtomicU16::new(at_first));
    let own = behaviour.clone();
    let upstream = Upstream::scripted(move |mut wire, _| {
        while let Ok(request) = wire.try_receive() {
            let status = match own.load(SeqCst) {
                CLOSES => return,
                HANGS => return drop(wire.until_closed()),
                _ if request.first_line.contains("/bad") => 503,
                status if request.first_line.contains("/healthz") && status != 200 => 503,
                status => status,
            };
            wire.send(format!("HTTP/1.1 {status} So\r\nContent-Length: 0\r\n\r\n"));
        }
    });
    (upstream, behaviour)
}

fn before(upstreams: [&Upstream; 2], config: &str) -> Gate {
    Gate::start(&upstreams.map(Upstream::url).join(" "), &format!("{ADMIN}{config}"))
}

fn failures(gate: &Gate, tries: usize) -> usize {
    (0..tries).filter(|_| gate.call("POST", "/").body("a").status() >= 500).count()
}

#[test]
fn an_address_that_fails_is_passed_over_shown_and_tried_again() {
    in_parallel(3, |nth| {
        let ((good, _), (sick, behaviour)) = (flaky(200), flaky([503, CLOSES, HANGS][nth]));
        let gate = before([&good, &sick], "timeouts.response = '500ms'");
        assert_eq!(failures(&gate, 20), 3);
        let (status, said) = gate.command("status");
        assert!(status == 3 && said.contains(&format!("the upstream {}", sick.url())), "{said}");
        let metric = format!("upstream_address_up{{address=\"{}\"", sick.address);
        gate.wait_for_metric(&metric, 0.0);

        behaviour.store(201, SeqCst);
        eventually("it is tried again", || gate.get("/").status() == 201);
        assert_eq!((0..4).filter(|_| gate.get("/").status() == 201).count(), 2);
        gate.wait_for_metric(&metric, 1.0);
    });
}

#[test]
fn an_address_on_which_clients_give_up_is_passed_over() {
    let ((good, _), (hung, _)) = (flaky(200), flaky(HANGS));
    let gate = before([&good, &hung], "");
    let waiting: Vec<_> = (0..6).map(|_| gate.get("/").begin()).collect();
    // Only a wait of two seconds counts.
    sleep(Duration::from_millis(2500));
    drop(waiting);
    gate.process.line_with("is passed over");
    assert_eq!(failures(&gate, 6), 0);
}

#[test]
fn requests_that_fail_everywhere_drop_no_address_and_the_last_one_stays() {
    let ((first, behaviour), (second, _)) = (flaky(200), flaky(201));
    let gate = before([&first, &second], "");
    assert!((0..20).all(|_| gate.get("/bad").status() == 503));
    assert_eq!((0..4).filter(|_| gate.get("/").status() == 200).count(), 2);

    behaviour.store(503, SeqCst);
    assert_eq!(failures(&gate, 8), 3);
    assert!((0..9).all(|_| gate.get("/bad").status() == 503));
    assert_eq!(failures(&gate, 4), 0);
}

#[test]
fn a_failed_health_check_keeps_requests_away_until_it_passes() {
    let ((good, _), (starting, behaviour)) = (flaky(200), flaky(201));
    let gate = before([&good, &starting], "health_check = '/healthz'");
    gate.wait_for_problem(Some("fails its health check"));
    assert!((0..6).all(|_| gate.get("/").status() == 200));
    behaviour.store(200, SeqCst);
    gate.wait_for_problem(None);
}

#[test]
fn only_a_request_that_can_be_repeated_takes_a_connection_that_has_been_idle_for_a_second() {
    let upstream = Upstream::echo();
    let gate = Gate::start(&upstream.url(), "workers = 1");
    let post = || gate.call("POST", "/").body("a");
    assert_eq!((post().admitted(2), upstream.connections()), (2, 1));
    for (call, connections) in [(gate.get("/"), 1), (post(), 2)] {
        sleep(Duration::from_millis(1100));
        assert_eq!((call.status(), upstream.connections()), (200, connections));
    }
}

#[test]
fn a_route_has_timeouts_of_its_own() {
    let (hung, _) = flaky(HANGS);
    let route = format!(
        "[[routes]]\npath = '/quick'\nupstream = '{}'\ntimeouts.response = '50ms'",
        hung.url()
    );
    let gate = Gate::start(&hung.url(), &route);
    let _slow = gate.get("/").begin();
    assert_eq!(gate.get("/quick").status(), 504);
    assert_eq!(gate.metrics().matches("code=\"504\"").count(), 1);
}
