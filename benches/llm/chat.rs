//! Chat requests, and a client that checks each answer to them.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::stand_in::{CAP_OVER_OUTPUT, INPUT_TOKENS, Model, WORD};

pub const API_KEY: &str = "sk-the-key-of-the-only-tenant";
/// A busy LiteLLM takes many seconds over a long stream.
const PATIENCE: Duration = Duration::from_secs(120);
/// It has quotes, line ends and letters outside ASCII, since a parser is slower over those.
const SENTENCE: &str = "She asked, \"When does the ferry leave the café?\", and nobody knew.\n";
const MESSAGE_BYTES: usize = 1000;

pub struct Chat {
    body: Bytes,
    words: u64,
}

impl Chat {
    /// Asks for `words` at once, after a conversation of so many `kilobytes`.
    pub fn plain(kilobytes: usize, words: u64) -> Self {
        Self::new(Model::Quick, false, kilobytes, words)
    }

    /// The same with an event for each word. It does not ask for usage, which is the harder case:
    /// Tidegate has to change the request, and take an event out of the answer.
    pub fn streamed(model: Model, kilobytes: usize, words: u64) -> Self {
        Self::new(model, true, kilobytes, words)
    }

    fn new(model: Model, stream: bool, kilobytes: usize, words: u64) -> Self {
        let message =
            json!({ "role": "user", "content": SENTENCE.repeat(MESSAGE_BYTES / SENTENCE.len()) });
        let count = (kilobytes * 1000).div_ceil(message.to_string().len());
        let body = json!({
            "model": model,
            "messages": vec![message; count],
            "max_tokens": words * CAP_OVER_OUTPUT,
            "stream": stream,
        });
        Self { body: body.to_string().into(), words }
    }

    /// The usage that the stand-in states for it.
    pub fn tokens(&self) -> u64 {
        INPUT_TOKENS + self.words
    }
}

pub struct Client(SendRequest<Full<Bytes>>);

impl Client {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Reads the whole answer, which must have every word.
    pub async fn complete(&mut self, chat: &Chat) -> Result<()> {
        let exchange = async { anyhow::Ok(self.send(chat).await?.collect().await?.to_bytes()) };
        let text = timeout(PATIENCE, exchange).await.context("an answer did not end")??;
        let words = words_in(&text);
        ensure!(words == chat.words, "expected {} words, but got {words}", chat.words);
        Ok(())
    }

    /// Reads up to the last word. The stream stays open for as long as the response is kept.
    pub async fn hold(&mut self, chat: &Chat) -> Result<Response<Incoming>> {
        let exchange = async {
            let (mut response, mut text) = (self.send(chat).await?, Vec::new());
            while words_in(&text) < chat.words {
                let frame = response.frame().await.context("a stream ended early")??;
                text.extend(frame.into_data().unwrap_or_default());
            }
            Ok(response)
        };
        timeout(PATIENCE, exchange).await.context("an event was held back")?
    }

    async fn send(&mut self, chat: &Chat) -> Result<Response<Incoming>> {
        let request = Request::post("/v1/chat/completions")
            .header(HOST, "localhost")
            .header(AUTHORIZATION, format!("Bearer {API_KEY}"))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::new(chat.body.clone()))?;
        self.0.ready().await?;
        let response = self.0.send_request(request).await?;
        ensure!(response.status() == 200, "expected status 200, but got {}", response.status());
        Ok(response)
    }
}

fn words_in(text: &[u8]) -> u64 {
    memmem::find_iter(text, WORD).count() as u64
}
