//! Limits on tokens and money.

mod config;
mod limits;
mod operating;
mod reading;
mod responses;
mod streams;

use crate::support::{Call, Gate, Upstream, eventually};

const CAPACITY: u64 = 10_000;

/// `fields` follow those of the limit.
fn token_limit(fields: &str) -> String {
    format!(
        "[limits.tokens]\nmatch = {{ method = 'POST', path = '/v1' }}\n\
         rate = '{CAPACITY} tokens/300days'\n{fields}\n"
    )
}

/// Answers with the request's `reply` and, if it has one, its `status`.
fn model_server() -> Upstream {
    Upstream::answering(|request| {
        let asked = request.json();
        let (status, body) = (asked["status"].as_u64().unwrap_or(200), &asked["reply"]);
        let body = request.header("x-sample").map_or(body.to_string(), responses::body_of);
        format!("HTTP/1.1 {status} Model\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    })
}

fn post(gate: &Gate, path: &str, body: &serde_json::Value) -> Call {
    gate.call("POST", path).header("Content-Type", "application/json").body(&body.to_string())
}

/// A call that the server says has used so many tokens.
fn using(gate: &Gate, input: u64, output: u64) -> Call {
    let usage = serde_json::json!({ "prompt_tokens": input, "completion_tokens": output });
    post(
        gate,
        "/v1/chat/completions",
        &serde_json::json!({ "model": "m", "reply": { "usage": usage } }),
    )
}

/// Settling holds up no response, so it may land a moment after one.
#[track_caller]
fn wait_for_used(gate: &Gate, limit: &str, units: u64) {
    eventually(&format!("{units} are used of {limit}"), || used(gate, limit) == units);
}

fn used(gate: &Gate, limit: &str) -> u64 {
    let found = gate.api("POST", "/api/inspect", r#"{"who":{"ip":"127.0.0.1"}}"#).json();
    let limits = found["limits"].as_array().unwrap();
    let usage = &limits.iter().find(|own| own["limit"] == limit).unwrap()["usage"];
    usage["capacity"].as_u64().unwrap() - usage["remaining"].as_u64().unwrap()
}
