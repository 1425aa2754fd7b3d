//! Reserving and settling.

use serde_json::json;

use super::{CAPACITY, model_server, post, responses, token_limit, used, using, wait_for_used};
use crate::support::{
    ADMIN, Gate, Port, Stack, Upstream, clear_of_midnight, on_both_stores_before,
};

const BUDGET: &str = "[limits.budget]
                      match = { method = 'POST', path = '/v1' }
                      algorithm = 'fixed-window'
                      rate = '$1/day'
                      [prices]
                      'M*' = { input = 100, cached_input = 10, cache_write = 125, output = 1000 }\n";

#[test]
fn every_apis_response_settles_tokens_and_dollars() {
    clear_of_midnight();
    let config = ADMIN.to_owned() + &token_limit(BUDGET);
    on_both_stores_before(model_server, &config, |Stack { gate, upstream, .. }| {
        let (mut tokens, mut micros) = (0, 0);
        for responses::Sample { name, body, tokens: own } in responses::all() {
            let call = post(gate, "/v1/messages", &json!({ "model": "m-1", "max_tokens": 50 }));
            let call = call.header("Accept-Encoding", "gzip").header("X-Sample", name);
            assert_eq!(call.send().text(), body);
            tokens += own.input + own.output;
            micros += (own.input - own.cached_input - own.cache_write) * 100
                + (own.cached_input * 10 + own.cache_write * 125 + own.output * 1000);
            wait_for_used(gate, "tokens", tokens);
            wait_for_used(gate, "budget", micros);
        }
        assert_eq!(upstream.last().header("accept-encoding"), Some("identity"));
        assert_eq!(gate.metric("llm_tokens_total"), tokens as f64);
        assert_eq!(gate.metric(r#"llm_tokens_total{direction="output",model="m-1"}"#), 70.0);
    });
}

#[test]
fn every_algorithm_settles_up_and_down_in_each_unit() {
    clear_of_midnight();
    let limits = [
        ("token-bucket", "tokens", 60 + 3010),
        ("leaky-bucket", "tokens", 60 + 3010),
        ("fixed-window", "input tokens", 50 + 10),
        ("sliding-window", "output tokens", 10 + 3000),
    ];
    let limit = |(algorithm, unit, _): (&str, &str, u64)| {
        let burst = if algorithm == "leaky-bucket" { "burst = 10000" } else { "" };
        format!(
            "[limits.{algorithm}]\nmatch.path = '/v1'\nalgorithm = '{algorithm}'\nrate = '10000 {unit}/300days'\n{burst}\n"
        )
    };
    let config = ADMIN.to_owned() + &limits.map(limit).concat();
    on_both_stores_before(model_server, &config, |Stack { gate, .. }| {
        assert_eq!([using(gate, 50, 10).status(), using(gate, 10, 3000).status()], [200; 2]);
        limits.iter().for_each(|(name, _, units)| wait_for_used(gate, name, *units));
    });
}

#[test]
fn a_request_reserves_its_input_and_its_cap_but_at_most_half_the_capacity() {
    let Stack { gate, .. } = &Stack::before(model_server(), &token_limit(""));
    let (text, image) =
        ("four".repeat(100), format!("data:image/png;base64,{}", "A".repeat(900_000)));
    let cases = [
        ("/v1/chat/completions", json!({ "messages": [{ "content": text }] }), 100 + 1024),
        ("/v1/chat/completions", json!({ "max_completion_tokens": 40, "n": 3 }), 2 + 120),
        (
            "/v1/chat/completions",
            json!({ "max_tokens": 9, "image_url": { "url": image } }),
            1001 + 9,
        ),
        ("/v1/responses", json!({ "max_output_tokens": 1_000_000 }), CAPACITY / 2),
        ("/v1/embeddings", json!({ "input": text }), 100),
        (
            "/v1/models/m:generateContent",
            json!({ "generationConfig": { "maxOutputTokens": 9 } }),
            1 + 9,
        ),
        ("/v1/api/chat", json!({ "max_tokens": 1, "options": { "num_predict": -1 } }), 2 + 1024),
        ("/v1/api/chat", json!({ "n": [] }), 1024),
    ];
    for (nth, (path, body, reserved)) in cases.into_iter().enumerate() {
        let reply = post(gate, path, &body).from(&format!("192.0.2.{nth}")).send();
        assert_eq!(CAPACITY - reply.number("x-ratelimit-remaining-tokens"), reserved, "{path}");
    }
}

#[test]
fn calls_in_flight_hold_their_reservations_and_a_refusal_tells_an_sdk_why_and_when() {
    let config = "limits.requests.rate = '600/hour'\n".to_owned()
        + &token_limit("").replace("300days", "min");
    on_both_stores_before(Upstream::holding, &config, |Stack { gate, .. }| {
        let call = post(gate, "/v1/stream", &json!({ "max_tokens": 4999 }));
        let _held = [call.hold(), call.hold()];
        let refusal = call.send();
        let error = &refusal.json()["error"];
        assert_eq!((refusal.status(), &error["type"]), (429, &json!("rate_limit_error")));
        let message = error["message"].as_str().unwrap();
        assert!(
            message.contains("`tokens` allows 10000 tokens per minute. This request reserves 5000")
        );
        assert!((1..=30_000).contains(&refusal.number("retry-after-ms")));
        assert_eq!(refusal.header("x-should-retry"), None);
        assert_eq!(refusal.number("x-ratelimit-limit-tokens"), CAPACITY);
        assert_eq!(refusal.number("x-ratelimit-limit-requests"), 600);
        assert!(refusal.header("x-ratelimit-reset-tokens").unwrap().ends_with('s'));
    });
}

#[test]
fn a_refusal_says_when_the_cap_caused_it_and_that_a_long_wait_is_not_worth_a_retry() {
    let Stack { gate, .. } = &Stack::before(model_server(), &token_limit(""));
    assert_eq!(using(gate, 9000, 0).status(), 200);
    let by_cap = using(gate, 1, 1).send();
    assert!(by_cap.text().contains("output cap of 1024 tokens is the cause"), "{}", by_cap.text());
    assert_eq!(by_cap.header("x-should-retry"), Some("false"));
    let by_input = post(gate, "/v1", &json!({ "prompt": "four".repeat(2000) })).send();
    assert!(by_input.status() == 429 && !by_input.text().contains("output cap"));
    assert_eq!(post(gate, "/v1", &json!({ "max_tokens": 900 })).status(), 200);
}

#[test]
fn what_a_call_pays_when_its_response_states_no_usage() {
    let config = format!("{ADMIN}{}", token_limit(""));
    let stated = json!({ "usage": { "prompt_tokens": 5 } });
    for (body, paid) in [
        (json!({ "status": 500 }), 0),
        (json!({ "status": 429 }), 0),
        (json!({ "status": 400, "reply": stated }), 5),
        (json!({ "status": 202 }), 1 + 1024),
        (json!({ "background": true }), 1024),
        (json!({ "background": true, "reply": { "usage": { "input_tokens": 0 } } }), 1 + 1024),
        (json!({ "reply": { "text": "four".repeat(10) } }), 10 + 10),
    ] {
        let Stack { gate, .. } = &Stack::before(model_server(), &config);
        post(gate, "/v1/responses", &body).send();
        wait_for_used(gate, "tokens", paid);
        assert_eq!(gate.metrics().contains("llm_missing_usage_total"), paid == 20, "{body}");
    }

    // The upstream goes by the body, whatever the query says.
    let Stack { gate, .. } = &Stack::before(model_server(), &config);
    post(gate, "/v1/responses?background=false", &json!({ "background": true })).send();
    assert_eq!(used(gate, "tokens"), 1024);
    assert!(!gate.metrics().contains("llm_missing_usage_total"));

    let hasty = format!("timeouts.response = '200ms'\n{config}");
    let Stack { gate, .. } = &Stack::before(Upstream::holding(), &hasty);
    assert_eq!((post(gate, "/v1/hang", &json!({})).status(), used(gate, "tokens")), (504, 1024));
    let nobody = Port::reserve();
    let gate = Gate::start(&format!("http://{}", nobody.address), &config);
    assert_eq!(post(&gate, "/v1", &json!({})).send().json()["error"]["type"], "api_error");
    wait_for_used(&gate, "tokens", 0);
}

#[test]
fn under_a_budget_a_model_needs_a_price_and_cannot_borrow_anothers() {
    let Stack { gate, upstream, .. } = &Stack::before(model_server(), BUDGET);
    for (path, body, words) in [
        ("/v1/messages", json!({ "model": "X\n" }), "The model `x` has no price"),
        ("/v1/messages", json!({}), "names no model"),
        ("/v1/messages?model=m", json!({ "model": "x" }), "conflicting"),
        ("/v1/models/x:generateContent", json!({ "model": "m" }), "conflicting"),
    ] {
        let refusal = post(gate, path, &body).send();
        assert!(refusal.status() == 400 && refusal.text().contains(words), "{}", refusal.text());
    }
    assert_eq!(upstream.connections(), 0);
    assert_eq!(post(gate, "/v1/models/m:generateContent", &json!({})).status(), 200);
}

#[test]
fn a_tenant_is_known_by_either_sdks_header_and_has_its_plans_tokens_for_each_model() {
    let config = "identity.api_key_header = ['authorization', 'x-api-key']
                  tenants.acme = { plan = 'pro', api_keys = 'the-key' }
                  limits.requests = { key = 'tenant', rate = '100/day' }\n"
        .to_owned()
        + &token_limit("key = ['tenant', 'body:model']\nplans.pro = '50000 tokens/300days'");
    on_both_stores_before(model_server, &config, |Stack { gate, .. }| {
        let left = |model: &str, name, value| {
            let body = json!({ "model": model, "status": 202, "max_tokens": 97 });
            post(gate, "/v1", &body)
                .header(name, value)
                .send()
                .number("x-ratelimit-remaining-tokens")
        };
        assert_eq!(left("a", "Authorization", "Bearer the-key"), 49_900);
        assert_eq!(left("A", "X-Api-Key", "the-key"), 49_800);
        assert_eq!(left("b", "X-Api-Key", "the-key"), 49_900);
        assert_eq!(left("a", "X-Api-Key", "another"), 9_900);
    });
}
