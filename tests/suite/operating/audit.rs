//! Named tokens, their roles, and the record of what they changed.

use serde_json::{Value, json};

use crate::support::{ADMIN, Call, Fleet, Gate, Redis, Stack, eventually};

const CONFIG: &str = "limits.api.rate = '5/hour'
    admin.tokens.support = { token = 'the-token-of-support', role = 'viewer' }
    admin.tokens.kim = { token = 'the-token-that-kim-has', role = 'operator' }\n";

fn call_with(gate: &Gate, token: &str, method: &str, path: &str) -> Call {
    Call::new(gate.admin, method, path).header("Authorization", &format!("Bearer {token}"))
}

fn entries(gate: &Gate) -> Vec<Value> {
    let brief = |entry: &Value| {
        json!([entry["actor"], entry["action"], entry["who"]["ip"], entry["reason"]])
    };
    gate.operate("audit")["entries"].as_array().unwrap().iter().map(brief).collect()
}

#[test]
fn a_viewer_can_read_everything_and_change_nothing() {
    let Stack { gate, .. } = &Stack::in_memory(CONFIG);
    let viewer = |method: &str, path: &str| call_with(gate, "the-token-of-support", method, path);
    assert_eq!(
        viewer("GET", "/api/status").send().json()["actor"],
        json!({ "name": "support", "role": "viewer" })
    );
    let document = viewer("GET", "/api/openapi.json").send().json();
    let mut allowed = Vec::new();
    for (path, operation) in document["paths"].as_object().unwrap() {
        let method = operation.as_object().unwrap().keys().next().unwrap().to_uppercase();
        if viewer(&method, path).status() != 403 {
            allowed.push(&path["/api/".len()..]);
        }
    }
    allowed.sort_unstable();
    assert_eq!(allowed, ["audit", "inspect", "overrides", "status", "top", "usage"]);

    assert_eq!(call_with(gate, "a-wrong-guess-at-it", "GET", "/api/status").status(), 401);
    assert!(!gate.process.line_with("sign-in").contains("guess"));
}

#[test]
fn every_change_is_listed_and_outlasts_a_restart() {
    let Stack { gate, .. } = &mut Stack::in_memory(&[ADMIN, CONFIG].concat());
    let block = json!({ "who": { "ip": "192.0.2.1" }, "duration": "1h", "reason": "scraping" });
    assert_eq!(
        call_with(gate, "the-token-that-kim-has", "POST", "/api/block")
            .body(&block.to_string())
            .status(),
        200
    );
    for words in [
        "unblock --reason sorry",
        "override set --limit api --rate 9/s --for 1h --reason launch",
        "override remove",
        "reset",
    ] {
        gate.operate(&format!("{words} --ip 192.0.2.1"));
    }
    assert_ne!(gate.command("unblock --ip 192.0.2.9").0, 0);
    gate.restart();
    let expected = [
        json!(["kim", "block", "192.0.2.1", "scraping"]),
        json!(["admin", "unblock", "192.0.2.1", "sorry"]),
        json!(["admin", "override", "192.0.2.1", "launch"]),
        json!(["admin", "remove_override", "192.0.2.1", null]),
        json!(["admin", "reset", "192.0.2.1", null]),
    ];
    assert_eq!(entries(gate), expected);
    assert!(gate.command("audit").1.contains("9/s on api, for 1h"));
}

#[test]
fn the_fleet_shares_the_last_ten_thousand_and_puts_them_back_if_redis_forgets() {
    let mut redis = Redis::start();
    let Fleet { gates, .. } = &Fleet::start(2, &[ADMIN, CONFIG, &redis.section()].concat());
    for (gate, reason) in gates.iter().cycle().zip(["a", "b", "c"]) {
        gate.operate(&format!("reset --ip 192.0.2.1 --reason {reason}"));
    }
    let all = ["a", "b", "c"].map(|reason| json!(["admin", "reset", "192.0.2.1", reason]));
    assert!(gates.iter().all(|gate| entries(gate) == all));
    redis.kill();
    redis.restart();
    eventually("they are back", || gates.iter().all(|gate| entries(gate) == all));

    let mut fill = ::redis::cmd("ZADD");
    fill.arg("tidegate:{fleet}:audit");
    for time in 1_700_000_000_000_000u64..1_700_000_000_010_000 {
        let entry = json!({ "time": 0, "actor": "old", "action": "reset", "detail": "", "reason": time.to_string() });
        fill.arg(time).arg(format!("{time} {entry}"));
    }
    fill.exec(&mut redis.connect()).unwrap();
    eventually("it is trimmed", || redis.ask::<u64>("ZCARD tidegate:{fleet}:audit") == 10_000);
    let listed = entries(&gates[0]);
    assert_eq!((&listed[0][3], &listed[9997..]), (&json!("1700000000000003"), &all[..]));
}
