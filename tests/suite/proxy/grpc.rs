//! gRPC between a real client and a real server.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use http::uri::PathAndQuery;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::client::Grpc;
use tonic::codegen::{BoxFuture, BoxStream};
use tonic::server::StreamingService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::support::{Authority, Gate, Nginx, Port, eventually, serve_http2};

const METHOD: PathAndQuery = PathAndQuery::from_static("/test.Shout/Back");

/// Answers each message in capitals, and ends with an error at "fail".
struct Shout;

impl StreamingService<String> for Shout {
    type Response = String;
    type ResponseStream = BoxStream<String>;
    type Future = BoxFuture<Response<BoxStream<String>>, Status>;

    fn call(&mut self, request: Request<Streaming<String>>) -> Self::Future {
        let answers = request.into_inner().map(|message| match &*message? {
            "fail" => Err(Status::aborted("as asked")),
            text => Ok(text.to_uppercase()),
        });
        Box::pin(async { Ok(Response::new(Box::pin(answers) as BoxStream<String>)) })
    }
}

async fn server() -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    let service = hyper::service::service_fn(|request| async {
        let mut server = tonic::server::Grpc::new(ProstCodec::default());
        Ok::<_, Infallible>(server.streaming(Shout, request).await)
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let server = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
        }
    });
    address.to_string()
}

async fn client(gate: &Gate) -> Grpc<Channel> {
    let mut client = Grpc::new(Endpoint::try_from(gate.url()).unwrap().connect().await.unwrap());
    client.ready().await.unwrap();
    client
}

async fn unary(gate: &Gate, message: &str) -> Result<Response<String>, Status> {
    client(gate).await.unary(Request::new(message.to_owned()), METHOD, ProstCodec::default()).await
}

async fn converse(gate: &Gate) {
    assert_eq!(unary(gate, "hello").await.unwrap().into_inner(), "HELLO");
    assert_eq!(unary(gate, "fail").await.unwrap_err().code(), Code::Aborted);

    let (say, said) = mpsc::unbounded_channel();
    say.send("one".to_owned()).unwrap();
    let request = Request::new(UnboundedReceiverStream::new(said));
    let response = client(gate).await.streaming(request, METHOD, ProstCodec::default()).await;
    let mut answers: Streaming<String> = response.unwrap().into_inner();
    for (heard, next) in [("ONE", "two"), ("TWO", "fail")] {
        assert_eq!(answers.message().await.unwrap().unwrap(), heard);
        say.send(next.into()).unwrap();
    }
    assert_eq!(answers.message().await.unwrap_err().message(), "as asked");
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_streams_and_trailers_pass_over_h2c_and_tls() {
    let server = server().await;
    converse(&Gate::start(&format!("h2c://{server}"), "")).await;

    let (authority, port) = (Authority::new(), Port::reserve());
    let site = format!(
        "listen {} ssl http2; {} location / {{ grpc_pass {server}; }}",
        port.address,
        authority.nginx()
    );
    let _nginx = Nginx::start("", &site);
    let config = format!("upstream_ca_file = '{}'", authority.ca);
    converse(&Gate::start(&format!("https://{}", port.address), &config)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_is_resource_exhausted_with_the_wait() {
    let gate = Gate::start(&format!("h2c://{}", server().await), "limits.a.rate = '1/min'");
    let admitted = unary(&gate, "a").await.unwrap();
    assert_eq!(admitted.metadata().get("x-ratelimit-remaining").unwrap(), "0");
    let refusal = unary(&gate, "b").await.unwrap_err();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    let pushback = refusal.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap();
    assert!((30_000..=60_000).contains(&pushback.parse::<u32>().unwrap()));
    eventually("it is counted as a 429", || gate.metrics().contains("code=\"429\""));

    let web = gate
        .call("POST", "/")
        .header("Content-Type", "application/grpc-web+proto")
        .body("x")
        .send();
    assert_eq!((web.status(), web.header("grpc-status")), (200, Some("8")));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_http1_client_gets_the_trailers_and_a_dead_upstream_is_unavailable() {
    let gate = Gate::start(&format!("h2c://{}", server().await), "");
    let call = gate.call("POST", METHOD.path()).header("Content-Type", "application/grpc");
    let reply = call.header("TE", "trailers").body("\0\0\0\0\x03\n\x01a").send();
    assert_eq!(
        (reply.text(), reply.trailers),
        ("\0\0\0\0\x03\n\x01A".into(), vec![("grpc-status".into(), "0".into())])
    );

    let nobody = Port::reserve();
    let gate = Gate::start(&format!("h2c://{}", nobody.address), "");
    assert_eq!(unary(&gate, "a").await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_is_bound_by_its_own_deadline_less_its_time_in_a_queue() {
    let (seen, mut timeouts) = mpsc::unbounded_channel();
    let late = serve_http2(move |request, mut respond| {
        let timeout = request.headers().get("grpc-timeout").cloned();
        let takes = if timeout.as_ref().is_some_and(|own| own == "50m") { 60_000 } else { 300 };
        seen.send(timeout).unwrap();
        async move {
            tokio::time::sleep(Duration::from_millis(takes)).await;
            let response = http::Response::builder().header("content-type", "application/grpc");
            let _ =
                respond.send_response(response.header("grpc-status", "5").body(()).unwrap(), true);
        }
    });
    let queue = "limits.a = { algorithm = 'leaky-bucket', rate = '1/2s', queue = 5, match.header.x-queue = true }";
    let gate = Gate::start(&late.await, &format!("timeouts.response = '20ms'\n{queue}"));
    assert_eq!(unary(&gate, "a").await.unwrap_err().code(), Code::NotFound);

    let call = |timeout| {
        gate.call("POST", "/")
            .header("Content-Type", "application/grpc")
            .header("grpc-timeout", timeout)
    };
    assert_eq!(call("50m").send().header("grpc-status"), Some("4"));
    for _ in 0..2 {
        assert_eq!(call("10S").header("x-queue", "1").send().header("grpc-status"), Some("5"));
    }
    let seen: Vec<_> = std::iter::from_fn(|| timeouts.try_recv().ok()).flatten().collect();
    let [.., unqueued, queued] = &seen[..] else { panic!("{seen:?}") };
    let millis: u32 = queued.to_str().unwrap().trim_end_matches('m').parse().unwrap();
    assert!(unqueued == "10S" && (8000..10_000).contains(&millis), "{seen:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upstream_that_dies_between_messages_is_unavailable() {
    let mut relay = Gate::start(&format!("h2c://{}", server().await), "");
    let gate = Gate::start(&format!("h2c://{}", relay.address), "");
    let (say, said) = mpsc::unbounded_channel();
    say.send("one".to_owned()).unwrap();
    let request = Request::new(UnboundedReceiverStream::new(said));
    let response = client(&gate).await.streaming(request, METHOD, ProstCodec::default()).await;
    let mut answers: Streaming<String> = response.unwrap().into_inner();
    assert_eq!(answers.message().await.unwrap().unwrap(), "ONE");
    relay.process.kill();
    assert_eq!(answers.message().await.unwrap_err().code(), Code::Unavailable);
}
