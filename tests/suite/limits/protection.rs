//! `replaces`, `ban`, `reserve` and `adaptive`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::{Gate, Redis, Stack, Upstream, Wire, eventually, on_both_stores};

/// Some backend takes each of these for `/vip`, and some other does not.
const ODD_SPELLINGS: [&str; 6] =
    ["/VIP", "//vip", "/%76ip", "/vip/../x", "/x/../vip", "/vip/..%2fx"];

#[test]
fn a_replaced_limit_stands_aside_for_the_plain_spelling_only() {
    let config = "limits.all.rate = '1/hour'
                  [limits.vip]
                  rate = '5/hour'
                  match.path = '/vip'
                  except.path = '/vip/not'
                  replaces = 'all'";
    on_both_stores(config, |Stack { gate, .. }| {
        assert_eq!(gate.get("/vip").admitted(2), 2);
        assert_eq!(gate.get("/").admitted(2), 1);
        for path in ODD_SPELLINGS.into_iter().chain(["/vip/not", "/vip/NOT"]) {
            assert_eq!(gate.get(path).send().json()["policy"], "all", "{path}");
        }
        assert_eq!(gate.get("/vip").admitted(9), 3);
    });
}

#[test]
fn a_ban_outlasts_the_refill_and_knocking_does_not_extend_it() {
    let config = "[limits.a]
                  rate = '1/100ms'
                  ban = '2s'";
    on_both_stores(config, |Stack { gate, .. }| {
        let call = gate.get("/");
        let mut attempts = std::iter::repeat_with(|| (Instant::now(), call.send()));
        let (sent, refusal) = attempts.find(|(_, reply)| reply.status() == 429).unwrap();
        let (refused, ban) = (Instant::now(), Duration::from_secs(2));
        assert_eq!(refusal.number("retry-after"), 2);
        assert_eq!(gate.get("/").from("192.0.2.9").status(), 200);
        eventually("the ban is over", || {
            let overdue = refused.elapsed() > ban + Duration::from_millis(100);
            let admitted = call.status() == 200;
            assert!(admitted || !overdue);
            admitted
        });
        assert!(sent.elapsed() >= ban - Duration::from_millis(10));
    });
}

#[test]
fn a_ban_holds_on_every_instance() {
    let (upstream, redis) = (Upstream::echo(), Redis::start());
    let config = format!("limits.a = {{ rate = '1/100ms', ban = '1h' }}\n{}", redis.section());
    let [one, other] = [(); 2].map(|()| Gate::start(&upstream.url(), &config));
    eventually("the caller is banned", || one.get("/").status() == 429);
    // Long enough for the bucket to refill, and for its key to expire.
    sleep(Duration::from_millis(300));
    assert!(other.get("/").send().number("retry-after") > 3500);
}

const LOGINS: &str = "[limits.a]
                      algorithm = 'sliding-log'
                      rate = '10/5min'
                      count_status = 401
                      ban = '1h'";

/// Starts ten logins that will have these statuses, is banned for an eleventh, and finishes them.
fn log_in_at_once(gate: &Gate, statuses: [&str; 10]) {
    // Each is in flight until it sends its body.
    let begin = |status| {
        let call = gate.call("POST", "/").header("x-status", status);
        let mut wire = call.header("Expect", "100-continue").header("Content-Length", "1").begin();
        assert_eq!(wire.head().status(), 100);
        wire
    };
    let logins: [Wire; 10] = statuses.map(begin);
    assert!(gate.get("/").send().number("retry-after") > 3500);
    for (mut login, status) in logins.into_iter().zip(statuses) {
        assert_eq!(login.send("x").receive().status().to_string(), status);
    }
}

#[test]
fn a_ban_does_not_stand_on_charges_that_were_given_back() {
    on_both_stores(LOGINS, |Stack { gate, .. }| {
        log_in_at_once(gate, ["200"; 10]);
        assert_eq!(gate.get("/").status(), 200);
    });
}

#[test]
fn parallel_failures_stay_banned() {
    on_both_stores(LOGINS, |Stack { gate, .. }| {
        log_in_at_once(gate, ["401"; 10]);
        assert!(gate.get("/").send().number("retry-after") > 3500);
    });
}

#[test]
fn a_success_among_the_guesses_buys_none_beyond_the_limit() {
    on_both_stores(LOGINS, |Stack { gate, .. }| {
        log_in_at_once(gate, std::array::from_fn(|nth| if nth == 0 { "200" } else { "401" }));
        let guess = gate.get("/").header("x-status", "401");
        assert_eq!(guess.status(), 401);
        assert!(guess.send().number("retry-after") > 3500);
    });
}

#[test]
fn the_reserve_is_for_plainly_matching_requests_only() {
    let config = "[limits.a]
                  key = 'global'
                  rate = '10/day'
                  reserve = { share = 0.3, match.path = '/vip' }";
    on_both_stores(config, |Stack { gate, .. }| {
        assert_eq!([gate.get("/vip").remaining(), gate.get("/").remaining()], [9, 5]);
        assert_eq!(gate.get("/").admitted(9), 5);
        for path in ODD_SPELLINGS {
            assert_eq!(gate.get(path).status(), 429, "{path}");
        }
        assert_eq!(gate.get("/vip").admitted(9), 3);
    });
}

#[test]
fn an_adaptive_limit_tightens_while_the_upstream_fails_and_then_relaxes() {
    let config = "limits.a = { rate = '100000/s', adaptive = { error_ratio = 0.1, floor = 0.5 } }";
    let stack @ Stack { gate, .. } = &Stack::in_memory(config);
    let capacity =
        |status| gate.get("/").header("x-status", status).send().number("x-ratelimit-limit");
    assert_eq!(capacity("200"), 100_000);
    eventually("it is at its floor", || capacity("500") == 50_000);
    gate.wait_for_metric("adaptive_factor{limit=\"a\"", 0.5);
    eventually("it relaxes", || capacity("200") > 50_000);
    stack.reload("limits.a.rate = '1/s'");
    assert!(!gate.metrics().contains("adaptive_factor{"));
}

#[test]
fn an_adaptive_limit_tightens_for_requests_that_are_never_answered() {
    let config = "limits.a = { rate = '1000/s', adaptive.latency = '20ms' }";
    let Stack { gate, .. } = &Stack::before(Upstream::holding(), config);
    let mut hanging = Vec::new();
    eventually("it tightens", || {
        hanging.extend((hanging.len() < 200).then(|| gate.get("/hang").begin()));
        (0.1..1.0).contains(&gate.metric("adaptive_factor"))
    });
}

#[test]
fn uploads_that_stall_do_not_tighten_an_adaptive_limit() {
    let config = "[limits]
        stalled = { rate = '1000/s', adaptive.error_ratio = 0.1, match.method = 'POST' }
        control = { rate = '1000/s', adaptive.error_ratio = 0.1, match.method = 'GET' }";
    let hanging_up = Upstream::scripted(|mut wire, _| drop(wire.head()));
    let Stack { gate, .. } = &Stack::before(hanging_up, config);
    let factor = |limit| gate.metric(&format!("adaptive_factor{{limit=\"{limit}\""));
    eventually("the upstream's own failures tighten one", || {
        let mut upload = gate.call("POST", "/").header("Content-Length", "9").begin();
        assert_eq!([upload.head().status(), gate.get("/").status()], [502, 502]);
        factor("control") < 1.0
    });
    assert_eq!(factor("stalled"), 1.0);
}

#[test]
fn a_request_in_several_of_a_limits_buckets_is_one_decision() {
    let config = "limits.a = { rate = '9/hour', key = 'path:id', match.path = '/a/{id}' }";
    let Stack { gate, .. } = &Stack::in_memory(config);
    assert_eq!(gate.get("/a/1/../2").status(), 200);
    assert_eq!(gate.metric("decisions_total"), 1.0);
}
