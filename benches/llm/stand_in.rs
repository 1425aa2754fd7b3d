//! A model server that answers OpenAI's chat completions with one word, over and over.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;
use std::{env, future};

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::{task, time};

use crate::common::machine::Pin;
use crate::common::server::Server;
use crate::common::{client, loopback};

pub const WORD: &str = " tide";
/// What every answer states as its input. No estimate would give it, so a true count stands out.
pub const INPUT_TOKENS: u64 = 4321;
/// An answer stops at this fraction of its cap, so that each reservation has to be settled.
pub const CAP_OVER_OUTPUT: u64 = 2;

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// A request chooses how it is streamed by the model that it names.
#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    /// Writes its events as fast as it can, so a proxy may read several at once.
    Quick,
    /// Sleeps a millisecond before each event, so a proxy reads them singly, as from a real model.
    Paced,
    /// Writes its words, and then neither ends the stream nor hangs up.
    Stalled,
}

#[derive(Deserialize)]
struct Question {
    model: Model,
    #[serde(alias = "max_completion_tokens")]
    max_tokens: u64,
    #[serde(default)]
    stream: bool,
    #[serde(default)]
    stream_options: Value,
}

pub fn start(pin: &Pin) -> Result<Server> {
    let [address] = loopback::free_addresses()?;
    let mut command = pin.command(env::current_exe()?)?;
    command.args(["--stand-in", &address.to_string()]);
    Server::start(&mut command, &[], address, || std::net::TcpStream::connect(address).is_ok())
}

pub fn serve(address: SocketAddr) -> Result<()> {
    client::runtime()?.block_on(async {
        let listener = TcpListener::bind(address).await?;
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            let socket = TokioIo::new(socket);
            tokio::spawn(http1::Builder::new().serve_connection(socket, service_fn(answer)));
        }
    })
}

async fn answer(request: Request<Incoming>) -> Result<Response<Body>> {
    let question: Question = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let words = question.max_tokens / CAP_OVER_OUTPUT;
    let usage = json!({
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": words,
        "total_tokens": INPUT_TOKENS + words,
    });
    let (content_type, body) = if question.stream {
        ("text/event-stream", streamed(&question, words, &usage))
    } else {
        let message = json!({ "role": "assistant", "content": WORD.repeat(words as usize) });
        let choices = json!([{ "index": 0, "message": message, "finish_reason": "stop" }]);
        let text = completion(&question, "chat.completion", &choices, &usage).to_string();
        ("application/json", Full::from(text).boxed_unsync())
    };
    Ok(Response::builder().header(CONTENT_TYPE, content_type).body(body)?)
}

fn streamed(question: &Question, words: u64, usage: &Value) -> Body {
    let event = |choices: Value, usage: &Value| {
        let chunk = completion(question, "chat.completion.chunk", &choices, usage);
        Bytes::from(format!("data: {chunk}\n\n"))
    };
    let delta = |delta: Value, reason: Option<&str>| {
        let choice =
            json!({ "index": 0, "delta": delta, "logprobs": null, "finish_reason": reason });
        event(json!([choice]), &Value::Null)
    };
    // LiteLLM cuts off a stream that repeats one event a hundred times, so two take turns.
    let pair =
        [WORD.into(), format!("{WORD}s")].map(|word| delta(json!({ "content": word }), None));
    let mut events: Vec<_> = pair.into_iter().cycle().take(words as usize).collect();
    events.push(delta(json!({}), Some("stop")));
    if question.stream_options["include_usage"] == true {
        events.push(event(json!([]), usage));
    }
    events.push("data: [DONE]\n\n".into());

    let model = question.model;
    // hyper writes out what it has whenever a body is not ready, so each event is its own write.
    let frames = stream::iter((0..).zip(events)).then(move |(number, event)| async move {
        match model {
            Model::Stalled if number == words => future::pending().await,
            Model::Paced => time::sleep(Duration::from_millis(1)).await,
            Model::Quick | Model::Stalled => task::yield_now().await,
        }
        Ok(Frame::data(event))
    });
    StreamBody::new(frames).boxed_unsync()
}

fn completion(question: &Question, object: &str, choices: &Value, usage: &Value) -> Value {
    let mut completion = json!({
        "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
        "object": object,
        "created": 1_700_000_000,
        "model": question.model,
        "system_fingerprint": "fp_0123456789",
        "choices": choices,
    });
    // Once usage is asked for, OpenAI puts the field in every event, with null in all but the last.
    if !question.stream || question.stream_options["include_usage"] == true {
        completion["usage"] = usage.clone();
    }
    completion
}
