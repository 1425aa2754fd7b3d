//! Streams: asking for their usage, passing them on, and clients who leave.

use std::sync::mpsc::{self, Sender};

use parking_lot::Mutex;
use serde_json::json;

use super::responses::{self, USAGE_EVENT};
use super::{model_server, post, token_limit, wait_for_used};
use crate::support::{ADMIN, Stack, Upstream, Wire};

const WORD: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"word\"}}]}\n\n";

/// Its stream has each text that is sent here as a chunk. An empty one ends it.
fn streaming() -> (Stack, Sender<&'static str>) {
    let (sender, texts) = mpsc::channel::<&str>();
    let texts = Mutex::new(texts);
    let upstream = Upstream::scripted(move |mut wire, _| {
        wire.receive();
        wire.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
        while let Ok(text) = texts.lock().recv() {
            let _ = wire.try_send(format!("{:x}\r\n{text}\r\n", text.len()));
        }
    });
    (Stack::before(upstream, &format!("{ADMIN}{}", token_limit(""))), sender)
}

/// With an input of 100 tokens. Returns once three words have come, one at a time.
fn three_words(stack: &Stack, sender: &Sender<&str>) -> Wire {
    let body = json!({ "stream": true, "prompt": "four".repeat(100) });
    let mut wire = post(&stack.gate, "/v1/completions", &body).hold();
    for _ in 0..3 {
        sender.send(WORD).unwrap();
        assert_eq!(wire.chunk(), WORD);
    }
    wire
}

#[test]
fn a_stream_is_asked_for_its_usage_and_only_a_client_that_asked_sees_it() {
    let Stack { gate, upstream, .. } =
        &Stack::before(model_server(), &format!("{ADMIN}{}", token_limit("")));
    let whole = responses::body_of("chat stream");
    for (nth, options) in (1..).zip([
        json!(null),
        json!({ "include_usage": false }),
        json!({ "include_usage": true }),
    ]) {
        let body = json!({ "stream": true, "stream_options": options });
        let reply =
            post(gate, "/v1/chat/completions", &body).header("X-Sample", "chat stream").send();
        let hidden = if options["include_usage"] == true { "" } else { USAGE_EVENT };
        assert_eq!(reply.text(), whole.replace(hidden, ""));
        assert_eq!(upstream.last().json()["stream_options"], json!({ "include_usage": true }));
        wait_for_used(gate, "tokens", nth * 37);
    }

    post(gate, "/v1/chat/completions?stream=true", &json!({})).send();
    assert_eq!(upstream.last().json(), json!({ "stream_options": { "include_usage": true } }));

    for (path, stream) in [("/v1/messages", true), ("/v1/chat/completions", false)] {
        let body = json!({ "stream": stream });
        post(gate, path, &body).send();
        assert_eq!(upstream.last().text(), body.to_string());
    }
}

#[test]
fn a_client_who_leaves_just_before_the_usage_pays_it() {
    let (stack, sender) = streaming();
    three_words(&stack, &sender).reset();
    [USAGE_EVENT, ""].into_iter().for_each(|text| sender.send(text).unwrap());
    wait_for_used(&stack.gate, "tokens", 37);
}

#[test]
fn a_client_who_leaves_a_long_stream_pays_its_input_and_what_was_streamed() {
    let (stack, sender) = streaming();
    let wire = three_words(&stack, &sender);
    wait_for_used(&stack.gate, "tokens", 100 + 1024);
    wire.reset();
    wait_for_used(&stack.gate, "tokens", 100 + 3);
    assert!(!stack.gate.metrics().contains("llm_missing_usage_total"));
}

#[test]
fn a_stream_that_breaks_off_pays_for_what_came() {
    let (stack, sender) = streaming();
    let mut wire = three_words(&stack, &sender);
    sender.send("data: {\"cho").unwrap();
    drop(sender);
    assert!(wire.until_closed().is_empty());
    wait_for_used(&stack.gate, "tokens", 100 + 3);
}

#[test]
fn zeros_in_every_event_are_not_the_usage() {
    const WORD: &str = "data: {\"choices\":[{\"text\":\"word\"}],\
        \"usage\":{\"prompt_tokens\":0,\"completion_tokens\":0}}\n\n";
    let (stack, sender) = streaming();
    let mut wire = three_words(&stack, &sender);
    sender.send(WORD).unwrap();
    assert_eq!(wire.chunk(), WORD);
    drop(sender);
    wait_for_used(&stack.gate, "tokens", 100 + 4);
}
