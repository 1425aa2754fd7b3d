//! What a request spends: up front, and once the upstream has answered.

use std::net::Shutdown;
use std::sync::mpsc;

use parking_lot::Mutex;

use crate::support::{
    Call, Gate, Stack, Upstream, clear_of_midnight, eventually, in_parallel, on_both_stores,
    on_both_stores_before,
};

/// A limit of 10, of which `/look` spends nothing.
fn limit(fields: &str) -> String {
    format!("[limits.a]\nrate = '10/day'\ncosts = {{ match.path = '/look', cost = 0 }}\n{fields}")
}

/// Settling holds up no response, so it may land a moment after one.
#[track_caller]
fn wait_for_left(gate: &Gate, units: u64) {
    eventually(&format!("{units} are left"), || gate.get("/look").remaining() == units);
}

fn stating(gate: &Gate, cost: &str) -> Call {
    gate.get("/").header("x-reply", &format!("X-Cost: {cost}"))
}

fn answered(gate: &Gate, status: u16) -> Call {
    gate.get("/").header("x-status", &status.to_string())
}

#[test]
fn the_first_matching_cost_wins_and_what_is_free_always_passes() {
    let config = "[limits.a]
                  rate = '10/day'
                  cost = 2
                  costs = [{ match.path = '/free', cost = 0 }, { match.method = 'POST', cost = 5 }]";
    on_both_stores(config, |Stack { gate, .. }| {
        for (method, path, status, left) in [
            ("POST", "/free", 200, 10),
            ("POST", "/", 200, 5),
            ("GET", "/free/../x", 200, 3),
            ("POST", "/", 429, 3),
            ("POST", "/FREE", 429, 3),
            ("GET", "/", 200, 1),
            ("GET", "/", 429, 1),
            ("GET", "/free", 200, 1),
        ] {
            let reply = gate.call(method, path).send();
            let seen = (reply.status(), reply.number("x-ratelimit-remaining"));
            assert_eq!(seen, (status, left), "{method} {path}");
        }
    });
}

#[test]
fn a_stated_cost_replaces_the_estimate_under_every_algorithm() {
    clear_of_midnight();
    for algorithm in ["token-bucket", "fixed-window", "sliding-window", "sliding-log"] {
        let config = limit(&format!("cost = 3\ncost_header = 'x-cost'\nalgorithm = '{algorithm}'"));
        on_both_stores(&config, |Stack { gate, .. }| {
            for (cost, left) in [("1", 9), ("0", 9), ("5", 4), ("50", 0)] {
                assert_eq!(stating(gate, cost).status(), 200, "{algorithm}");
                wait_for_left(gate, left);
            }
            assert_eq!(gate.get("/").status(), 429, "{algorithm}");
        });
    }
}

#[test]
fn a_request_that_was_free_up_front_pays_its_stated_cost() {
    for scope in ["shared", "partitioned", "local"] {
        let config = limit(&format!("cost_header = 'x-cost'\nscope = '{scope}'"));
        let Stack { gate, .. } = &Stack::with_redis(&config);
        assert_eq!(gate.get("/look").header("x-reply", "X-Cost: 4").remaining(), 10, "{scope}");
        wait_for_left(gate, 6);
    }
    let Stack { gate, .. } = &Stack::in_memory(&limit("cost_header = 'x-cost'"));
    assert_eq!(gate.get("/look").header("x-reply", "X-Cost: 4").remaining(), 10);
    wait_for_left(gate, 6);
}

#[test]
fn a_debt_has_to_be_waited_off() {
    on_both_stores(&limit("cost_header = 'x-cost'"), |Stack { gate, .. }| {
        assert_eq!(stating(gate, "29").status(), 200);
        wait_for_left(gate, 0);
        let two_days = 2 * 86_400;
        assert!((two_days - 60..=two_days).contains(&gate.get("/").send().number("retry-after")));
    });
}

#[test]
fn junk_leaves_the_estimate_and_is_counted() {
    on_both_stores(&limit("cost_header = 'x-cost'"), |Stack { gate, .. }| {
        for junk in ["-3", "1.5", "many", "", "99999999999999999999"] {
            assert_eq!(stating(gate, junk).status(), 200);
        }
        assert_eq!(stating(gate, "0").header("x-reply", "X-Cost: 4").status(), 200);
        assert_eq!(gate.get("/").header("x-cost", "0").remaining(), 3);
        wait_for_left(gate, 3);
        assert_eq!(gate.metric("junk_costs_total{limit=\"a\""), 6.0);
    });
}

#[test]
fn a_trailer_states_the_cost_even_to_a_client_that_takes_none() {
    let upstream = || {
        Upstream::answering(|_| {
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: X-Cost\r\n\r\n\
             2\r\nok\r\n0\r\nX-Cost: 7\r\n\r\n"
                .into()
        })
    };
    on_both_stores_before(
        upstream,
        &limit("cost_header = 'x-cost'"),
        |Stack { gate, upstream, .. }| {
            assert_eq!(gate.get("/").send().text(), "ok");
            assert_eq!(upstream.last().header("te"), Some("trailers"));
            wait_for_left(gate, 3);
        },
    );
}

#[test]
fn the_status_decides_whether_the_charge_is_kept() {
    for (field, left) in [
        ("count_status = [401, '5xx']", [10, 9, 9, 8]),
        ("refund_status = [401, '5xx']", [9, 9, 8, 8]),
    ] {
        on_both_stores(&limit(field), |Stack { gate, .. }| {
            for (status, left) in [200, 401, 404, 503].into_iter().zip(left) {
                assert_eq!(answered(gate, status).status(), status);
                wait_for_left(gate, left);
            }
        });
    }
}

#[test]
fn parallel_guesses_cannot_outrun_the_count() {
    on_both_stores(&limit("count_status = 401"), |Stack { gate, upstream, .. }| {
        let statuses = in_parallel(30, |_| answered(gate, 401).status());
        assert_eq!(statuses.iter().filter(|&&status| status == 429).count(), 20);
        assert_eq!(upstream.requests().len(), 10);
    });
}

#[test]
fn leaving_before_the_answer_earns_no_refund() {
    on_both_stores_before(
        Upstream::holding,
        &limit("count_status = 401"),
        |Stack { gate, .. }| {
            let guess = gate.get("/hang").begin();
            wait_for_left(gate, 9);
            drop(guess);
            gate.wait_for_metric("requests_total{code=\"499\"", 1.0);
            assert_eq!(gate.get("/look").remaining(), 9);
        },
    );
}

#[test]
fn our_own_502_is_refunded_like_the_upstreams() {
    let hangs_up = || Upstream::scripted(|_, _| {});
    on_both_stores_before(hangs_up, &limit("refund_status = '5xx'"), |Stack { gate, .. }| {
        assert_eq!(gate.get("/").status(), 502);
        wait_for_left(gate, 10);
    });
}

#[test]
fn leaving_just_before_the_trailer_still_pays_the_true_cost_and_holds_the_slot_till_then() {
    let (finish, finishing) = mpsc::channel();
    let finishing = Mutex::new(finishing);
    let upstream = Upstream::scripted(move |mut wire, _| {
        while let Ok(request) = wire.try_receive() {
            if request.first_line.contains("/look") {
                wire.send(Upstream::OK);
                continue;
            }
            wire.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nall\r\n");
            finishing.lock().recv().unwrap();
            wire.send("0\r\nX-Cost: 7\r\n\r\n");
        }
    });
    let slots = "[limits.slots]\nconcurrency = 1\nmatch.header.x-slot = true";
    let gate = Gate::start(&upstream.url(), &limit(&format!("cost_header = 'x-cost'\n{slots}")));
    let mut wire = gate.get("/").header("x-slot", "1").begin();
    assert_eq!((wire.head().status(), &*wire.chunk()), (200, "all"));
    wire.0.get_ref().shutdown(Shutdown::Write).unwrap();
    wire.until_closed();
    let another = || gate.get("/look").header("x-slot", "1").status();
    assert_eq!(another(), 429);
    finish.send(()).unwrap();
    wait_for_left(&gate, 3);
    eventually("the slot is free", || another() == 200);
}
