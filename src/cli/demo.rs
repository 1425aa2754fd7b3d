//! `tidegate demo`: everything in one process, with nothing to set up.

use std::future::ready;
use std::io::{Write, stdout};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use clap::Args;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::block_on;
use super::flags::parsed;
use crate::config::Config;
use crate::server::{Options, Server};

#[derive(Args)]
pub struct Demo {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = parsed::<SocketAddr>)]
    listen: SocketAddr,
    /// Where to serve metrics, health and the dashboard [default: any free port]
    #[arg(long, value_name = "ADDR", value_parser = parsed::<SocketAddr>)]
    admin_listen: Option<SocketAddr>,
}

impl Demo {
    pub fn execute(self) -> anyhow::Result<()> {
        block_on(async {
            let upstream = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            let mut random = [0; 16];
            getrandom::fill(&mut random).map_err(std::io::Error::other)?;
            let token = hex::encode(random);
            let text = config(self.listen, upstream.local_addr()?, &token);
            tokio::spawn(serve_upstream(upstream));
            let options = Options { name: None, admin_listen: self.admin_listen, fresh: false };
            let running = Server::start(Config::parse(Path::new("demo"), &text)?, options).await?;
            stdout().write_all(tour(&running, &token).as_bytes())?;
            running.wait(None).await
        })
    }
}

fn config(listen: SocketAddr, upstream: SocketAddr, token: &str) -> String {
    format!(
        r#"
        listen = "{listen}"
        upstream = "http://{upstream}"
        admin = {{ listen = "127.0.0.1:0", token = "{token}" }}
        tenants.acme = {{ plan = "pro", api_keys = "demo-key" }}
        response.usage_path = "/usage"
        prices.small = {{ input = 1.00, output = 4.00 }}

        [limits.demo]
        key = "tenant"
        rate = "10/min"
        burst = 5
        plans.pro = {{ rate = "600/min", burst = 50 }}
        except.path = "/login"

        [limits.logins]
        match = {{ method = "POST", path = "/login" }}
        key = "body:email"
        rate = "3/hour"
        count_status = 401

        [limits.per-ip]
        rate = "600/min"

        [limits.budget]
        match = {{ method = "POST", path = "/v1" }}
        key = "tenant"
        algorithm = "fixed-window"
        rate = "$0.01/day"
        "#
    )
}

fn tour(running: &Server, token: &str) -> String {
    let url = |address: Option<&SocketAddr>| {
        address.map(|address| format!("http://{address}")).unwrap_or_default()
    };
    let (proxy, admin) = (url(running.addresses.first()), url(running.admin_address.as_ref()));
    format!(
        r#"
Tidegate is at {proxy}, in front of a built-in upstream.
Each address may send 5 requests at once, then 10 a minute. Each account has 3 failed logins an
hour, and each customer a cent (10000 millionths) a day for a model. In another terminal:

  See the headers:      curl -i {proxy}/
  Run out:              curl -s -o /dev/null -w '%{{http_code}}\n' '{proxy}/[1-8]'
  Read the refusal:     curl -i {proxy}/
  Call as a customer:   curl -i -H 'X-Api-Key: demo-key' {proxy}/
  Guess a password:     curl -s -o /dev/null -w '%{{http_code}}\n' -d email=ann@example.com '{proxy}/login?try=[1-5]'
  Spend on a model:     curl -i -H 'X-Api-Key: demo-key' -H 'Content-Type: application/json' -d '{{"model":"small"}}' {proxy}/v1/chat/completions
  Ask what is left:     curl -H 'X-Api-Key: demo-key' {proxy}/usage
  Look at the metrics:  curl -s {admin}/metrics | grep decisions_total

Watch it all on the dashboard: {admin}/#token={token}
Press Ctrl-C to stop.
"#
    )
}

/// Stands for an application: every login fails, and the model gives one answer.
fn answer(request: &Request<Incoming>) -> http::Result<Response<String>> {
    const TEXT: &str = "text/plain; charset=utf-8";
    const COMPLETION: &str = r#"{"choices":[{"message":{"content":"Hello"}}],"usage":{"prompt_tokens":200,"completion_tokens":700}}"#;
    let (status, kind, body) = match request.uri().path() {
        "/login" => (401, TEXT, "Wrong password".into()),
        "/v1/chat/completions" => (200, "application/json", COMPLETION.into()),
        path => (200, TEXT, format!("Hello from the upstream: {} {path}", request.method())),
    };
    Response::builder().status(status).header(CONTENT_TYPE, kind).body(body + "\n")
}

async fn serve_upstream(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(
            http1::Builder::new().serve_connection(
                TokioIo::new(stream),
                service_fn(|request| ready(answer(&request))),
            ),
        );
    }
}
