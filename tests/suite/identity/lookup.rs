//! API keys that live in the application's database.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Call, Message, Stack, TRUSTING, Upstream, eventually, in_parallel};

/// Knows every key of the form `TENANT/USER/PLAN`, and whatever follows that.
pub fn whoami(request: &Message) -> String {
    let bearer = || request.header("authorization")?.strip_prefix("Bearer ");
    let key = request.header("x-api-key").or_else(bearer).unwrap();
    let [tenant, user, plan, ..] = key.split('/').collect::<Vec<_>>()[..] else { return bare(404) };
    let body = json!({ "tenant": tenant, "user": user, "plan": plan }).to_string();
    format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

pub fn bare(status: u16) -> String {
    format!("HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n")
}

pub fn config(application: &Upstream, cache: &str) -> String {
    format!(
        "identity.lookup = {{ url = '{}/whoami', cache = '{cache}' }}
         limits.known = {{ key = 'tenant', rate = '9999/s', match.authenticated = true }}",
        application.url()
    )
}

#[track_caller]
pub fn is_known(call: &Call) -> bool {
    let reply = call.send();
    assert_eq!(reply.status(), 200);
    reply.header("x-ratelimit-policy").is_some()
}

#[test]
fn an_answer_names_the_caller_and_is_cached_as_is_a_refusal() {
    let application = Upstream::answering(whoami);
    let Stack { gate, .. } = &Stack::in_memory(&format!(
        "identity.lookup.url = '{}/whoami'
         tenants.listed.api_keys = 'listed'
         limits.a = {{ key = 'tenant', rate = '2/hour', plans.pro = '5/hour' }}",
        application.url()
    ));
    let keys = ["acme/a/pro", "acme/b/pro", "globex/c/free", "listed", "invented", "invented-2"];
    assert_eq!(keys.map(|key| gate.get("/secret?q").key(key).admitted(4)), [4, 1, 2, 2, 2, 0]);
    assert_eq!(application.requests().len(), 5);
    assert_eq!(application.last().first_line, "GET /whoami HTTP/1.1");
    assert_eq!(gate.metric("credentials_rejected_total{reason=\"unknown_key\""), 8.0);
}

#[test]
fn requests_with_the_same_key_share_one_lookup() {
    let application = Upstream::answering(|request| {
        // So that the others arrive while this one is under way.
        sleep(Duration::from_millis(200));
        whoami(request)
    });
    let Stack { gate, .. } = &Stack::in_memory(&config(&application, "1h"));
    assert_eq!(in_parallel(16, |_| is_known(&gate.get("/").key("a/b/c"))), [true; 16]);
    assert_eq!(application.requests().len(), 1);
}

#[test]
fn invented_keys_are_capped_for_each_address_and_real_ones_are_not() {
    let application = Upstream::answering(whoami);
    let Stack { gate, .. } = &Stack::in_memory(&config(&application, "1h"));
    let call = |address: &str, key: &str| gate.get("/").from(address).key(key);
    assert!((0..40).all(|nth| is_known(&call("2001:db8::1", &format!("a/b/c/{nth}")))));

    let started = Instant::now();
    for nth in 0..21 {
        assert!(!is_known(&call(&format!("2001:db8::{nth}"), &format!("invented-{nth}"))));
    }
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert!(is_known(&call("2001:db8::1", "a/b/c/0")) && is_known(&call("192.0.2.1", "d/e/f")));
}

#[test]
fn a_known_key_outlasts_an_outage_and_a_reload_but_not_its_revocation() {
    let status = Arc::new(AtomicU16::new(200));
    let chosen = status.clone();
    let application = Upstream::answering(move |request| match chosen.load(SeqCst) {
        200 => whoami(request),
        status => bare(status),
    });
    let Stack { gate, .. } = &Stack::in_memory(&config(&application, "50ms"));
    let (known, stranger) = (gate.get("/").key("a/s3cret/c"), gate.get("/").key("d/s3cret/f"));
    assert!(is_known(&known));

    status.store(500, SeqCst);
    eventually("the outage is noticed", || {
        assert!(is_known(&known));
        gate.process.output().contains("cannot be looked up")
    });
    gate.reload(&format!("{}\n{TRUSTING}", config(&application, "60ms")));
    assert!(is_known(&known) && !is_known(&stranger));

    status.store(401, SeqCst);
    eventually("the key is revoked", || !is_known(&known));
    assert!(!gate.process.output().contains("s3cret"));
}

#[test]
fn a_decoy_does_not_hide_a_key() {
    let application = Upstream::answering(whoami);
    let Stack { gate, .. } = &Stack::in_memory(&config(&application, "1h"));
    assert!(is_known(&gate.get("/").key("decoy").key("a/b/c")));
}

#[test]
fn a_key_that_the_endpoint_chokes_on_cannot_fill_the_log() {
    let application = Upstream::answering(|request| match request.header("x-api-key") {
        Some("poison") => bare(500),
        _ => whoami(request),
    });
    let Stack { gate, .. } = &mut Stack::in_memory(&config(&application, "1h"));
    for nth in 0..10 {
        assert!(
            !is_known(&gate.get("/").key("poison"))
                && is_known(&gate.get("/").key(&format!("a/b/{nth}")))
        );
    }
    gate.stop();
    gate.process.line_with("stopped");
    assert_eq!(gate.process.output().matches("be looked up").count(), 2);
}

#[test]
fn last_answers_stand_through_a_restart_while_the_endpoint_is_down() {
    let status = Arc::new(AtomicU16::new(200));
    let own = status.clone();
    let application = Upstream::answering(move |request| match own.load(SeqCst) {
        200 => whoami(request),
        status => bare(status),
    });
    let Stack { gate, .. } = &mut Stack::in_memory(&config(&application, "1ms"));
    let keys = ["acme/a/pro", "globex/b/pro", "initech/c/pro"];
    assert!(keys[..2].iter().all(|key| is_known(&gate.get("/").key(key))));
    status.store(404, SeqCst);
    eventually("one is revoked", || !is_known(&gate.get("/").key(keys[1])));

    status.store(500, SeqCst);
    gate.stop();
    gate.restart();
    assert_eq!(keys.map(|key| is_known(&gate.get("/").key(key))), [true, false, false]);
}
