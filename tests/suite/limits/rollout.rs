//! Shadow and soft limits, which must change nothing for clients.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Gate, Message, Redis, Stack, Upstream, eventually, on_both_stores};

fn header_names(reply: &Message) -> Vec<&str> {
    reply.headers.iter().map(|(name, _)| &**name).collect()
}

fn decisions(gate: &Gate, limit: &str, result: &str) -> f64 {
    gate.metric(&format!("decisions_total{{limit=\"{limit}\",result=\"{result}\""))
}

#[test]
fn a_shadow_limit_tells_only_the_operator_whom_it_would_refuse() {
    let config = "log.access = 'access.log'
                  tenants.acme.api_keys = 'k'
                  limits.old = { rate = '4/hour' }
                  limits.new = { rate = '2/hour', mode = 'shadow', replaces = 'old', ban = '1day' }";
    on_both_stores(config, |Stack { gate, .. }| {
        let replies = [(); 5].map(|()| gate.get("/").key("k").send());
        let seen =
            replies.each_ref().map(|reply| (reply.status(), reply.number("x-ratelimit-remaining")));
        assert_eq!(seen, [(200, 3), (200, 2), (200, 1), (200, 0), (429, 0)]);
        assert_eq!(header_names(&replies[3]), header_names(&replies[0]));
        assert!(replies[4].number("retry-after") <= 900);

        assert_eq!(decisions(gate, "new", "allowed"), 2.0);
        assert!(decisions(gate, "new", "shadow_refused") >= 2.0);
        let line = gate.process.line_with("would have refused");
        assert!(line.contains("new") && line.contains("acme"), "{line}");

        let read = || fs::read_to_string(gate.folder.path().join("access.log")).unwrap();
        eventually("the lines are written", || read().matches('\n').count() == 5);
        let lines: Vec<Value> =
            read().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let objected =
            |line: &&Value| line["status"] == 200 && line["would_refuse"] == json!(["new"]);
        assert_eq!(lines.iter().filter(objected).count(), 2);
    });
}

#[test]
fn a_soft_limit_that_refuses_in_two_buckets_warns_once() {
    let config = "limits.a = { key = 'query:id', rate = '1/hour', mode = 'soft' }
        limits.backstop.rate = '9/hour'";
    let Stack { gate, .. } = &Stack::in_memory(config);
    let replies = [(); 2].map(|()| gate.get("/?id=1&id=2").send());
    assert_eq!(replies[1].header("x-ratelimit-warning"), Some("a exceeded"));
}

#[test]
fn a_soft_limit_warns_and_lets_through() {
    on_both_stores("limits.a = { rate = '1/hour', mode = 'soft' }", |Stack { gate, .. }| {
        for warning in [None, Some("a exceeded"), Some("a exceeded")] {
            let reply = gate.get("/").send();
            assert_eq!((reply.status(), reply.header("x-ratelimit-warning")), (200, warning));
            assert_eq!(
                ["retry-after", "x-ratelimit-limit"].map(|name| reply.header(name)),
                [None; 2]
            );
        }
        assert_eq!(decisions(gate, "a", "soft_refused"), 2.0);
    });
}

#[test]
fn a_shadow_or_soft_limit_neither_delays_nor_denies() {
    for mode in ["shadow", "soft"] {
        let config = format!(
            "limits.queue = {{ rate = '1/hour', algorithm = 'leaky-bucket', queue = 2, mode = '{mode}' }}
             limits.closed = {{ rate = 'deny', mode = '{mode}' }}"
        );
        on_both_stores(&config, |Stack { gate, .. }| {
            assert_eq!(gate.get("/").admitted(5), 5);
            let refused =
                ["queue", "closed"].map(|limit| decisions(gate, limit, &format!("{mode}_refused")));
            assert_eq!(refused, [2.0, 5.0]);
        });
    }
}

#[test]
fn neither_mode_fails_closed_while_redis_is_down() {
    let (upstream, redis) = (Upstream::echo(), Redis::stopped());
    let config = format!(
        "limits.shadow = {{ rate = '1/hour', mode = 'shadow' }}
         limits.soft = {{ rate = '1/hour', mode = 'soft', match.path = '/soft' }}
         limits.real = {{ rate = '3/hour', on_failure = 'local', match.path = '/real' }}
         {}on_failure = 'closed'",
        redis.section_with_timeout("200ms")
    );
    let gate = Gate::start(&upstream.url(), &config);
    assert_eq!(["/", "/soft", "/real"].map(|path| gate.get(path).admitted(5)), [5, 5, 3]);
    let reply = gate.get("/").send();
    assert!(!header_names(&reply).iter().any(|name| name.contains("ratelimit")), "{reply:?}");
    assert_eq!(gate.get("/soft").send().header("x-ratelimit-warning"), None);
}

#[test]
fn usage_carries_over_from_shadow_to_enforced() {
    let upstream = Upstream::echo();
    let config = |mode| format!("limits.a = {{ rate = '3/hour', mode = '{mode}' }}");
    let gate = Gate::start(&upstream.url(), &config("shadow"));
    for mode in ["soft", "enforce"] {
        assert_eq!(gate.get("/").status(), 200);
        gate.reload(&config(mode));
    }
    assert_eq!(gate.get("/").admitted(3), 1);
}

#[test]
fn a_shadow_limit_counts_only_what_was_let_through() {
    let config = "limits.old.rate = '6/hour'\nlimits.new = { rate = '2/hour', mode = 'shadow' }";
    on_both_stores(config, |Stack { gate, .. }| {
        assert_eq!(gate.get("/").admitted(50), 6);
        assert_eq!(decisions(gate, "new", "shadow_refused"), 4.0);
    });
}
