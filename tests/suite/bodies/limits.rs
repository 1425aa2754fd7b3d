//! Keys and matchers on the body, through the proxy and the commands.

use serde_json::json;

use super::{LOGIN, json, login};
use crate::support::{ADMIN, Stack, curl, on_both_stores, run, tidegate};

#[test]
fn an_account_has_one_bucket_from_any_address_and_the_upstream_gets_the_bytes_as_sent() {
    on_both_stores(LOGIN, |Stack { gate, upstream, redis }| {
        let sent = " {\"user\": {\"email\": \"Kim@x.io\"}}\n";
        assert_eq!(json(gate, "/login", sent).from("192.0.2.1").send().text(), sent);
        let form = gate.call("POST", "/login").from("192.0.2.2").body("user[email]=kim%40x.io");
        assert_eq!(form.admitted(4), 2);
        assert_eq!(login(gate, "bob@x.io").from("192.0.2.2").admitted(4), 3);
        assert_eq!(json(gate, "/login", "{}").from("192.0.2.2").admitted(4), 3);
        assert_eq!(json(gate, "/login", "{}").from("192.0.2.3").admitted(4), 3);

        let refusal = json(gate, "/login", r#"{"user":{"email":"a","email":"b"}}"#).send();
        assert_eq!((refusal.status(), &refusal.json()["error"]), (400, &json!("invalid_body")));
        assert_eq!(
            (json(gate, "/other", "{broken").status(), upstream.requests().len()),
            (200, 13)
        );
        let keys = redis.iter().flat_map(|redis| redis.keys("*"));
        assert!(!keys.chain([gate.metrics()]).any(|text| text.contains("x.io")));
    });
}

#[test]
fn a_body_is_read_when_it_is_chunked_has_trailers_awaits_continue_or_comes_by_http2() {
    let Stack { gate, upstream, .. } = &Stack::in_memory(LOGIN);
    let head = gate.call("POST", "/login").header("Transfer-Encoding", "chunked");
    let mut wire = head.header("Trailer", "x-sum").header("Expect", "100-continue").begin();
    assert_eq!(wire.head().status(), 100);
    wire.send("9\r\nuser.emai\r\n").send("5\r\nl=kim\r\n0\r\nX-Sum: 1\r\n\r\n");
    assert_eq!(wire.receive().number("x-ratelimit-remaining"), 2);
    let seen = upstream.last();
    assert_eq!((&*seen.text(), seen.header("expect")), ("user.email=kim", None));
    assert_eq!(seen.trailers, [("x-sum".into(), "1".into())]);

    let url = gate.url() + "/login";
    let by_http2 = || curl(&["--http2-prior-knowledge", "-F", "user[email]=KIM", &url]).unwrap();
    let answers = [by_http2(), by_http2(), by_http2()];
    assert!(
        answers[1].contains("KIM") && answers[2].contains("rate_limit_exceeded"),
        "{answers:?}"
    );
}

#[test]
fn a_matcher_applies_in_any_spelling_and_an_exception_only_in_the_exact_one() {
    let config = "[limits.big]
                  match = { path = '/v1', body = { model = '^Big' } }
                  except = { body = { dry_run = '^true$' } }
                  rate = '100/day'";
    let Stack { gate, .. } = &Stack::in_memory(config);
    for (target, body, is_counted) in [
        ("/v1", r#"{"model":"big-1"}"#, true),
        ("/v1", r#"{"MODEL":" BIG-1"}"#, true),
        ("/v1?model=big-1", "{}", true),
        ("/v1/models/big-1:generateContent", r#"{"model":"models/big-1"}"#, true),
        ("/v1", r#"{"model":"small"}"#, false),
        ("/v1", r#"{"model":"big-1","dry_run":true}"#, false),
        ("/v1", r#"{"model":"big-1","DRY_RUN":true}"#, true),
        ("/v1?dry_run=true", r#"{"model":"big-1"}"#, true),
    ] {
        let reply = json(gate, target, body).send();
        let seen = (reply.status(), reply.header("x-ratelimit-policy").is_some());
        assert_eq!(seen, (200, is_counted), "{target} {body}");
    }
}

#[test]
fn a_known_refusal_and_a_block_come_before_the_body() {
    let config = ADMIN.to_owned() + &LOGIN.replace("1000/day", "1/day");
    on_both_stores(&config, |Stack { gate, .. }| {
        assert_eq!(login(gate, "kim").from("192.0.2.1").admitted(2), 1);
        gate.operate("block --ip 192.0.2.2 --for 1h --reason test");
        for (address, status) in [("192.0.2.1", 429), ("192.0.2.2", 403), ("192.0.2.3", 100)] {
            // Redis's refusal is remembered for a second.
            crate::support::eventually("the head alone is answered", || {
                login(gate, "kim").from("192.0.2.1").send();
                let head = gate.call("POST", "/login").from(address).header("Content-Length", "9");
                head.header("Expect", "100-continue").begin().head().status() == status
            });
        }
    });
}

#[test]
fn a_limit_in_shadow_mode_turns_no_body_away() {
    let config = format!("bounds.body = '1KiB'\n{LOGIN}mode = 'shadow'");
    let Stack { gate, .. } = &Stack::in_memory(&config);
    let large = "x".repeat(300_000);
    for body in ["{broken", &large] {
        assert_eq!(json(gate, "/login", body).send().text(), body);
    }
    let mut wire = gate.call("POST", "/login").header("Transfer-Encoding", "chunked").begin();
    wire.send(format!("{:x}\r\n{large}\r\n0\r\n\r\n", large.len()));
    assert_eq!(wire.receive().text(), large);
    assert_eq!(gate.metric(r#"decisions_total{limit="account",result="shadow_refused"}"#), 3.0);
}

#[test]
fn support_unlocks_an_account_by_its_name_alone() {
    on_both_stores(&format!("{ADMIN}{LOGIN}"), |Stack { gate, .. }| {
        assert_eq!(login(gate, "kim@x.io").admitted(4), 3);
        let found = gate.operate("inspect --part body:user.email=Kim@X.io");
        assert_eq!(found["limits"][0]["usage"]["remaining"], 0);
        assert_eq!(
            gate.operate("reset --part body:user.email=KIM@x.io")["limits"],
            json!(["account"])
        );
        assert_eq!(login(gate, "kim@x.io").admitted(4), 3);
    });
}

#[test]
fn explain_takes_a_body() {
    let Stack { gate, .. } = &Stack::in_memory(LOGIN);
    let explain = |body: &str| {
        let mut command = tidegate();
        command.current_dir(&gate.folder).args(["explain", "POST", "/login", "--body", body]);
        String::from_utf8(run(&mut command, "").stdout).unwrap()
    };
    assert!(explain("a=1").contains("has no body:user.email, so its address stands in"));
    assert!(!explain("user[email]=kim").contains("stands in"));
    assert!(explain("user[email][]=kim").contains("refused with 400. The field `user.email` must"));
}
