//! `explain`, and the commands that just print something.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Redis, Stack, run, tidegate};

/// Runs a command that must succeed, in a folder that has `config`.
#[track_caller]
pub fn said(config: &str, arguments: &[&str]) -> String {
    let folder = TempDir::new().unwrap();
    let config = format!("upstream = 'http://app'\n{config}");
    fs::write(folder.path().join("tidegate.toml"), config).unwrap();
    let output = run(tidegate().args(arguments).current_dir(&folder), "");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(config: &str, arguments: &[&str]) -> Value {
    serde_json::from_str(&said(config, arguments)).unwrap()
}

const CONFIG: &str = "
    client = { trusted_proxies = '10.0.0.1', deny = '203.0.113.0/24', exempt = '10.9.9.9' }
    routes = { name = 'files', host = 'files.test', upstream = 'http://files' }
    tenants.acme = { plan = 'pro', api_keys = 's3cret' }
    limits.api = { key = 'tenant', rate = '10/min', plans.pro = '99/min', except.path = '/health' }
    limits.search = { rate = '5/min', cost = 2, match.path = '/search', replaces = 'api' }
    limits.trial = { rate = '1/min', mode = 'shadow', match.query.beta = true }
";

#[test]
fn explain_says_why_each_limit_applies_or_not() {
    let forwarded = ["/", "--ip", "10.0.0.1", "-H", "X-Forwarded-For: 198.51.100.7"];
    for (arguments, sentence) in [
        (&["/"][..], "Caller  192.0.2.1, anonymous\nRoute   default, to http://app"),
        (&["/"], "search: does not apply\n  It is only for requests under /search."),
        (&["https://files.test/a"], "Route   files, to http://files"),
        (&["/health"], "It excepts requests under /health."),
        (&["/search"], "api: does not apply\n  It is replaced by search."),
        (&["/search"], "This request costs 2."),
        (&["/SEARCH"], "api: applies"),
        (&["http://api.test?beta"], "It is not enforced."),
        (&["/", "-H", "X-Api-Key: s3cret"], "tenant \"acme\", plan \"pro\", a verified API key"),
        (&["/", "-H", "X-Api-Key: s3cret"], "99 at once"),
        (&["/", "-H", "X-Api-Key: s3cret2"], "rejected: unknown key"),
        (&["/", "--ip", "203.0.113.5"], "refused with 403"),
        (&["/", "--ip", "10.9.9.9"], "client.exempt"),
        (&forwarded, "Caller  198.51.100.7"),
    ] {
        let words = said(CONFIG, &[&["explain", "GET"], arguments].concat());
        assert!(words.contains(sentence) && !words.contains("s3cret"), "{sentence}\n{words}");
    }
}

#[test]
fn explain_reports_in_json_and_spends_nothing() {
    let redis = Redis::start();
    let report =
        json(&[CONFIG, &redis.section()].concat(), &["explain", "GET", "/search", "--json"]);
    let limits = report["limits"].as_array().unwrap().iter();
    let limits: Vec<_> =
        limits.map(|limit| json!([limit["name"], limit["applies"], limit["cost"]])).collect();
    assert_eq!(
        json!(limits),
        json!([["api", false, null], ["search", true, 2], ["trial", false, null]])
    );
    assert_eq!(redis.ask::<u64>("DBSIZE"), 0);
}

#[test]
fn a_new_key_works_with_the_config_that_comes_with_it() {
    let [made, other] = [(); 2].map(|()| json("", &["key", "new", "Acme, \"Inc.\"", "--json"]));
    let [key, config] = ["key", "config"].map(|field| made[field].as_str().unwrap());
    assert!(made["key"] != other["key"] && !config.contains(key));
    let limit = "limits.a = { rate = 'deny', match.authenticated = false }";
    let Stack { gate, .. } = &Stack::in_memory(&format!("{limit}\n{config}"));
    assert_eq!([key, "tg_other"].map(|key| gate.get("/").key(key).status()), [200, 403]);
    assert!(said("", &["key", "new", "acme"]).contains("[tenants.acme]"));
}

#[test]
fn the_schema_describes_every_field_and_allows_no_others() {
    let schema = json("", &["schema"]);
    let tables = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    for table in tables.filter(|table| table["properties"].is_object()) {
        assert_eq!(table["additionalProperties"], false, "{table}");
        for (name, field) in table["properties"].as_object().unwrap() {
            assert!(field["description"].is_string(), "`{name}` has no description");
        }
    }
    assert!(schema["definitions"]["LimitSection"]["properties"]["match"].is_object());
}

#[test]
fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish", "BASH", "PowerShell"] {
        assert!(said("", &["completions", shell]).contains("explain"), "{shell}");
    }
}
