//! Tokens and dollars in the commands, the access log and a replay.

use std::fs;

use serde_json::{Value, json};

use super::{model_server, post, token_limit, using, wait_for_used};
use crate::support::{ADMIN, Gate, Stack, clear_of_midnight, eventually, run, tidegate};

const BUDGET: &str = "[limits.budget]
                      match = { method = 'POST', path = '/v1' }
                      algorithm = 'fixed-window'
                      rate = '$2.50/day'
                      [prices]
                      '*' = { input = 1000, output = 2000 }";

fn in_folder(gate: &Gate, words: &[&str]) -> String {
    let output = run(tidegate().current_dir(&gate.folder).args(words), "");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn the_commands_show_and_take_tokens_and_dollars() {
    clear_of_midnight();
    let Stack { gate, .. } =
        &Stack::before(model_server(), &format!("{ADMIN}{}", token_limit(BUDGET)));
    using(gate, 50, 100).send();
    wait_for_used(gate, "budget", 250_000);
    let (_, inspected) = gate.command("inspect --ip 127.0.0.1");
    assert!(
        inspected.contains("$2.25 of $2.50") && inspected.contains("9850 of 10000 tokens"),
        "{inspected}"
    );
    let checked = in_folder(gate, &["check"]);
    assert!(checked.contains("$2.50 per day") && checked.contains("*: $1000 input"), "{checked}");
    let explained = in_folder(gate, &["explain", "POST", "/v1", "--body", r#"{"max_tokens":9}"#]);
    assert!(
        explained.contains("reserves 10 tokens") && explained.contains("reserves $0.019"),
        "{explained}"
    );

    let set = |rate| {
        gate.command(&format!(
            "override set --ip 127.0.0.1 --limit budget --rate {rate} --for 1h --reason test"
        ))
    };
    assert!(set("9/day").1.contains("is in requests, and the limit's is in dollars"));
    assert_eq!(set("$9/day").0, 0);
    assert!(gate.command("inspect --ip 127.0.0.1").1.contains("$8.75 of $9.00"));
}

#[test]
fn the_log_has_each_calls_tokens_and_a_replay_spends_them_under_other_limits() {
    clear_of_midnight();
    let config = format!("log.access = 'access.log'\n{}", token_limit(BUDGET));
    let Stack { gate, .. } = &Stack::before(model_server(), &config);
    assert_eq!(using(gate, 50, 100).admitted(4), 4);
    let log = || fs::read_to_string(gate.folder.path().join("access.log")).unwrap();
    eventually("the lines are written", || log().lines().count() == 4);
    let line: Value = serde_json::from_str(log().lines().next().unwrap()).unwrap();
    let tokens = json!({ "input": 50, "cached_input": 0, "cache_write": 0, "output": 100 });
    assert_eq!(
        line["llm"],
        json!({ "model": "m", "tokens": tokens, "dollars": 0.25, "estimated": false })
    );
    assert_eq!(line["stated_costs"], json!({ "budget": 250_000, "tokens": 150 }));

    let other = "limits.ip.rate = '99/day'
                 limits.out = { key = 'body:model', match.path = '/v1', rate = '399 output tokens/day' }
                 limits.login = { key = 'body:email', match.path = '/login', rate = '5/day' }";
    fs::write(gate.folder.path().join("other.toml"), other).unwrap();
    let report = in_folder(gate, &["replay", "access.log", "-c", "other.toml", "--json"]);
    let limits = &serde_json::from_str::<Value>(&report).unwrap()["limits"];
    assert_eq!((&limits["out"]["matched"], &limits["out"]["refused"]), (&json!(4), &json!(1)));
    assert!(limits["login"]["notes"].to_string().contains("no body in the log"));
}

#[test]
fn at_most_fifty_models_have_series() {
    let Stack { gate, .. } = &Stack::before(model_server(), &token_limit(""));
    for nth in 0..60 {
        let reply = json!({ "usage": { "prompt_tokens": 1 } });
        post(gate, "/v1", &json!({ "model": format!("m\"{nth}"), "reply": reply })).send();
    }
    gate.wait_for_metric("llm_tokens_total", 60.0);
    assert_eq!(gate.metrics().matches(r#"llm_tokens_total{direction="input""#).count(), 50);
}
