//! Reloading and stopping.

use std::fs;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::{
    Call, Gate, Http2, Stack, TRUSTING, Upstream, eventually, in_parallel, on_both_stores,
};

impl Stack {
    pub fn reload(&self, config: &str) {
        let redis = self.redis.as_ref().map(crate::support::Redis::section).unwrap_or_default();
        self.gate.reload(&format!("{config}\n{redis}{TRUSTING}"));
    }
}

#[test]
fn a_reload_never_refills_and_changed_numbers_apply_at_once() {
    on_both_stores("limits.a = { rate = '1/hour', burst = 5 }", |stack| {
        let call = stack.gate.get("/");
        assert_eq!(call.admitted(9), 5);
        stack.reload("limits.a = { rate = '1/hour', burst = 5 }\nlimits.A.rate = '99/s'");
        assert_eq!(call.admitted(9), 0);
        stack.reload("limits.a = { rate = '1/hour', burst = 8 }");
        assert_eq!(call.admitted(9), 3);
        stack.reload("limits.a = { rate = '1/hour', burst = 2 }");
        assert!((3500..=3600).contains(&call.send().number("retry-after")));
        assert!(!stack.gate.metrics().contains("limit=\"A\""));
    });
}

#[test]
fn a_lowered_rate_is_not_undone_by_the_old_expiry() {
    let stack = Stack::with_redis("limits.a.rate = '1/min'");
    assert_eq!(stack.gate.get("/").admitted(1), 1);
    stack.reload("limits.a.rate = '1/day'");
    assert_eq!(stack.gate.get("/").admitted(1), 0);
    let redis = stack.redis.unwrap();
    let key = redis.ask::<Vec<String>>("KEYS *:a*").remove(0);
    assert!(redis.ask::<u64>(&format!("TTL {key}")) > 86_000);
}

#[test]
fn changed_files_are_noticed_and_a_bad_one_changes_nothing() {
    let upstream = Upstream::echo();
    let gate = Gate::start(&upstream.url(), "limits.a.rate = 'deny'");
    gate.rewrite("identity.tenants_file = 't.toml'\nlimits.a = { key = 'tenant', rate = 'deny', plans.pro = 'unlimited' }");
    gate.process.line_with("cannot read t.toml");
    assert_eq!(gate.metric("config_reloads_total{result=\"failure\""), 1.0);

    let call = gate.get("/").key("k");
    assert_eq!(call.status(), 403);
    for (key, status) in [("k", 200), ("other", 403)] {
        let tenants = format!("tenants.acme = {{ plan = 'pro', api_keys = '{key}' }}");
        fs::write(gate.folder.path().join("t.toml"), tenants).unwrap();
        eventually("the tenants are reloaded", || call.status() == status);
    }
}

#[test]
fn a_change_that_needs_a_restart_says_so_and_the_rest_applies() {
    let stack = Stack::in_memory("workers = 1");
    stack.reload("workers = 2\nlimits.a.rate = 'deny'");
    assert!(stack.gate.process.line_with("needs a restart").contains("workers"));
    assert_eq!(stack.gate.get("/").status(), 403);
}

#[test]
fn reloading_ten_times_a_second_fails_no_request_and_loses_no_count() {
    let config = |n| {
        format!(
            "timeouts.idle = '{}s'\nlimits.a = {{ rate = '1/week', burst = 1_000_000 }}",
            60 + n
        )
    };
    let (stack, done) = (Stack::in_memory(&config(0)), AtomicBool::new(false));
    let sent = in_parallel(5, |thread| {
        if thread == 0 {
            for n in 1..=20 {
                stack.reload(&config(n));
                sleep(Duration::from_millis(80));
            }
            done.store(true, SeqCst);
        }
        let call = stack.gate.call("POST", "/").body("x");
        let mut sent = 0;
        while !done.load(SeqCst) {
            assert_eq!(call.admitted(20), 20);
            sent += 20;
        }
        sent
    });
    let left = stack.gate.get("/").send().number("x-ratelimit-remaining");
    assert_eq!(left, 1_000_000 - sent.iter().sum::<u64>() - 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_fails_readiness_stops_accepting_and_lets_requests_finish() {
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let upstream =
        Upstream::answering(move |_| released.lock().recv().map(|()| Upstream::OK).unwrap().into());
    let mut gate = Gate::start(&upstream.url(), "");
    let mut http1 = gate.get("/").begin();
    let mut client = Http2::connect(gate.address).await;
    let (http2, _) = client.begin(Http2::request("GET", "/"), true).await;
    eventually("both are under way", || upstream.connections() == 2);

    gate.process.signal(Signal::TERM);
    eventually("it refuses connections", || TcpStream::connect(gate.address).is_err());
    let health = ["/readyz", "/healthz"].map(|path| Call::new(gate.admin, "GET", path).status());
    assert_eq!(health, [503, 200]);

    (0..2).for_each(|_| release.send(()).unwrap());
    let reply = http1.receive();
    assert_eq!((reply.status(), reply.header("connection")), (200, Some("close")));
    assert_eq!(Http2::drain(http2.await.unwrap().into_body()).await.unwrap(), 2);
    assert!(gate.process.wait().success());
    gate.process.line_with("connections_cut=0");
}

#[test]
fn a_drain_has_a_deadline() {
    let upstream = Upstream::answering(|_| String::new());
    let mut gate = Gate::start(&upstream.url(), "timeouts.drain = '100ms'");
    let mut wire = gate.get("/").begin();
    eventually("it is under way", || upstream.connections() == 1);
    gate.process.signal(Signal::TERM);
    assert!(gate.process.wait().success());
    assert_eq!(wire.until_closed(), b"");
}
