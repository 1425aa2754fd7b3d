//! The access log.

use std::fs::{self, OpenOptions};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Gate, Stack, Upstream, eventually, run};

fn lines(gate: &Gate, file: &str, count: usize) -> Vec<Value> {
    let read = || fs::read_to_string(gate.folder.path().join(file)).unwrap_or_default();
    eventually("the lines are written", || read().matches('\n').count() == count);
    read().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_line_says_what_was_decided_and_names_no_caller() {
    let config = "log.access = 'access.log'
                  identity.headers.user = 'x-user'
                  tenants.acme = { plan = 'pro', api_keys = 'the-key' }
                  limits.api = { key = 'tenant', rate = '1/hour' }";
    let Stack { gate, .. } = &Stack::in_memory(config);
    let call = gate
        .get("/a\"b\\?token=the-token")
        .from("192.0.2.1")
        .key("the-key")
        .header("x-user", "the-user");
    assert_eq!(call.admitted(2), 1);
    let mut lines = lines(gate, "access.log", 2);
    let text = format!("{lines:?}");
    assert!(!text.contains("the-") && !text.contains("192.0.2.1"), "{text}");
    assert_eq!(
        (&lines[0]["verdict"], &lines[0]["client"]),
        (&json!("allowed"), &lines[1]["client"])
    );

    let refusal = lines[1].as_object_mut().unwrap();
    refusal.remove("time").unwrap().as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(refusal.remove("duration_ms").unwrap().is_number());
    assert_eq!(refusal.remove("request_id").unwrap().as_str().unwrap().len(), 32);
    for digest in ["client", "api_key", "user"] {
        assert_eq!(refusal.remove(digest).unwrap().as_str().unwrap().len(), 16);
    }
    let expected = json!({
        "method": "GET", "host": "api.test", "path": "/a\"b\\", "status": 429, "route": "default",
        "tenant": "acme", "plan": "pro", "verdict": "refused", "limit": "api", "cost": 1,
    });
    assert_eq!(lines[1], expected);
}

#[test]
fn digests_agree_across_instances_only_with_a_shared_key() {
    let client = |settings: &str| {
        let Stack { gate, .. } =
            &Stack::in_memory(&format!("[log]\naccess = 'stdout'\n{settings}"));
        gate.get("/").from("192.0.2.1").send();
        serde_json::from_str::<Value>(&gate.process.line_with("\"client\"")).unwrap()["client"]
            .take()
    };
    let shared = "digest_key = 'sixteen or more characters'";
    assert_ne!(client(""), client(""));
    assert_eq!(client(shared), client(shared));
    assert_eq!(client("raw_addresses = true"), "192.0.2.1");
}

#[test]
fn a_rotated_log_is_opened_again() {
    let Stack { gate, .. } = &Stack::in_memory("log.access = 'access.log'");
    gate.get("/old").send();
    lines(gate, "access.log", 1);
    fs::rename(gate.folder.path().join("access.log"), gate.folder.path().join("access.log.1"))
        .unwrap();
    gate.get("/new").send();
    assert_eq!(lines(gate, "access.log", 1)[0]["path"], "/new");
    assert_eq!(lines(gate, "access.log.1", 1)[0]["path"], "/old");
}

#[test]
fn a_log_that_nobody_reads_drops_lines_and_stalls_nothing() {
    let folder = tempfile::TempDir::new().unwrap();
    let pipe = folder.path().join("pipe");
    run(Command::new("mkfifo").arg(&pipe), "");
    let _unread = OpenOptions::new().read(true).write(true).open(&pipe).unwrap();
    let mut stack = Stack::in_memory(&format!("log.access = {pipe:?}\nlimits.a.rate = '1/hour'"));
    assert_eq!(stack.gate.get(&"/long".repeat(400)).host(&"h".repeat(2000)).admitted(3000), 1);
    assert!(stack.gate.metric("log_lines_dropped_total{log=\"access\"") > 0.0);
    stack.gate.process.signal(rustix::process::Signal::TERM);
    assert!(stack.gate.process.wait().success());
}

#[test]
fn a_line_has_the_ids_the_upstream_and_the_final_costs() {
    let upstream =
        Upstream::answering(|_| "HTTP/1.1 500 No\r\nX-Cost: 7\r\nContent-Length: 0\r\n\r\n".into());
    let config = "log.access = 'access.log'
                  limits.plain = { rate = '9/s', cost = 2 }
                  limits.stated = { rate = '9/s', cost_header = 'x-cost' }
                  limits.refunded = { rate = '9/s', refund_status = '5xx' }";
    let Stack { gate, upstream, .. } = &Stack::before(upstream, config);
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    gate.get("/")
        .header("X-Request-Id", "r1")
        .header("traceparent", &format!("00-{trace}-00f067aa0ba902b7-01"))
        .send();
    let line = &lines(gate, "access.log", 1)[0];
    let expected =
        json!(["r1", trace, upstream.address, { "plain": 2, "stated": 7, "refunded": 0 }]);
    assert_eq!(
        json!([line["request_id"], line["trace_id"], line["upstream"], line["costs"]]),
        expected
    );
}
