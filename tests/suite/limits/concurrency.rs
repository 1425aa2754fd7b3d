//! Slots: who holds them, and that they always come back.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::proxy::websocket;
use crate::support::{Gate, Redis, Stack, Upstream, Wire, eventually, on_both_stores_before};

/// A free request reads what is left without taking any.
const TWO_SLOTS: &str = "[limits.a]
                         concurrency = 2
                         costs = { match.path = '/look', cost = 0 }\n";

#[track_caller]
fn wait_for_free(gate: &Gate, slots: u64) {
    eventually(&format!("{slots} slots are free"), || gate.get("/look").remaining() == slots);
}

#[test]
fn a_stream_holds_its_slot_until_the_client_closes_or_resets() {
    on_both_stores_before(Upstream::holding, TWO_SLOTS, |Stack { gate, .. }| {
        for leave in [drop as fn(Wire), Wire::reset] {
            let streams = [(); 2].map(|()| gate.get("/stream").hold());
            let refusal = gate.get("/").send();
            assert_eq!((refusal.status(), refusal.number("retry-after")), (429, 1));
            assert!(refusal.json().get("window").is_none());
            assert_eq!(gate.get("/").from("192.0.2.9").status(), 200);
            streams.into_iter().for_each(leave);
            wait_for_free(gate, 2);
        }
    });
}

#[test]
fn a_slot_comes_back_however_the_upstream_ends_it() {
    let config = format!("timeouts = {{ response = '1s', stream = '1s' }}\n{TWO_SLOTS}");
    on_both_stores_before(Upstream::holding, &config, |Stack { gate, .. }| {
        assert!(!gate.get("/break").begin().try_receive().is_ok_and(|reply| reply.status() == 200));
        wait_for_free(gate, 2);
        let [mut unanswered, mut silent] = ["/hang", "/stream"].map(|path| gate.get(path).begin());
        assert_eq!(unanswered.receive().status(), 504);
        assert!(silent.try_receive().is_err());
        wait_for_free(gate, 2);
    });
}

#[test]
fn a_client_that_leaves_before_the_answer_frees_its_slot() {
    on_both_stores_before(Upstream::holding, TWO_SLOTS, |Stack { gate, .. }| {
        let waiting = gate.get("/hang").begin();
        wait_for_free(gate, 1);
        drop(waiting);
        wait_for_free(gate, 2);
    });
}

#[test]
fn a_lone_client_never_trips_over_its_own_last_request() {
    on_both_stores_before(Upstream::echo, "limits.a.concurrency = 1", |Stack { gate, .. }| {
        assert_eq!(gate.get("/").admitted(50), 50);
    });
}

#[test]
fn a_request_that_another_limit_refuses_takes_no_slot() {
    let config = format!("limits.b = {{ rate = '1/hour', match.path = '/b' }}\n{TWO_SLOTS}");
    on_both_stores_before(Upstream::echo, &config, |Stack { gate, .. }| {
        assert_eq!(gate.get("/b").admitted(5), 1);
        wait_for_free(gate, 2);
    });
}

#[test]
fn a_tunnel_holds_its_slot_until_it_closes() {
    let config = "limits.a.concurrency = 1";
    on_both_stores_before(websocket::echo_server, config, |Stack { gate, .. }| {
        let mut socket = websocket::open(gate);
        websocket::assert_echoes(&mut socket);
        assert_eq!(gate.get("/").status(), 429);
        drop(socket);
        let open = || tungstenite::client("ws://api.test/", gate.connect().0.into_inner()).is_ok();
        eventually("another tunnel opens", open);
    });
}

#[test]
fn a_reload_neither_frees_nor_loses_a_slot() {
    let upstream = Upstream::holding();
    let gate = Gate::start(&upstream.url(), TWO_SLOTS);
    let stream = gate.get("/stream").hold();
    gate.reload(&TWO_SLOTS.replace('2', "3"));
    assert_eq!(gate.get("/look").remaining(), 2);
    drop(stream);
    wait_for_free(&gate, 3);
}

#[test]
fn a_fleet_shares_slots_which_outlast_their_lease_but_not_their_instance() {
    let (upstream, redis) = (Upstream::holding(), Redis::start());
    let config = format!("{TWO_SLOTS}{}", redis.section());
    let [living, mut dying] = [(); 2].map(|()| Gate::start(&upstream.url(), &config));
    let streams = [&living, &dying].map(|gate| gate.get("/stream").hold());
    assert_eq!([&living, &dying].map(|gate| gate.get("/").status()), [429, 429]);

    dying.process.kill();
    let (killed, newcomer) = (Instant::now(), Gate::start(&upstream.url(), &config));
    eventually("the lease of 10 s is over, and one slot is back", || {
        let (since, free) = (killed.elapsed(), newcomer.get("/look").remaining());
        assert!(free < 2, "a living stream lost its slot");
        assert!(free == 1 || since < Duration::from_secs(15), "a dead instance kept its slot");
        free == 1 && since > Duration::from_secs(11)
    });
    drop(streams);
    wait_for_free(&newcomer, 2);
}

#[test]
fn a_client_that_sent_a_stray_line_end_is_still_seen_to_leave() {
    let config = format!("timeouts.header = '500ms'\n{TWO_SLOTS}");
    let Stack { gate, .. } = &Stack::before(Upstream::holding(), &config);
    let mut wire = gate.connect();
    assert_eq!(wire.send(gate.get("/stream").bytes() + "\r\n").head().status(), 200);
    assert_eq!(wire.chunk(), "a");
    drop(wire);
    wait_for_free(gate, 2);
}

#[test]
fn what_a_stop_cuts_off_is_logged_and_frees_its_slots() {
    let (upstream, echo, redis) = (Upstream::holding(), websocket::echo_server(), Redis::start());
    let config = format!(
        "timeouts.drain = '100ms'\nlog.access = 'access.log'
         routes = {{ path = '/stream', upstream = '{}' }}\n{TWO_SLOTS}{}",
        upstream.url(),
        redis.section()
    );
    let mut gate = Gate::start(&echo.url(), &config);
    let _open = (gate.get("/stream").hold(), websocket::open(&gate));
    gate.process.signal(Signal::TERM);
    assert!(gate.process.wait().success());
    let log = std::fs::read_to_string(gate.folder.path().join("access.log")).unwrap();
    assert_eq!(log.lines().count(), 2);
    assert_eq!(Gate::start(&upstream.url(), &config).get("/look").remaining(), 2);
}
