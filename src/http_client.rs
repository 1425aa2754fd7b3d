//! A small HTTP client, for the calls that Tidegate makes on its own behalf.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use bytes::Bytes;
use http::header::{LOCATION, USER_AGENT};
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::timeout;

use crate::tls::Authorities;

const MAX_BODY: usize = 8 * 1024 * 1024;
const MAX_REDIRECTS: usize = 5;
/// Some firewalls turn away a request without one.
const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("tidegate/", env!("CARGO_PKG_VERSION")));

#[derive(Clone, Debug)]
pub struct HttpClient {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    timeout: Duration,
    max_body: usize,
}

impl HttpClient {
    pub fn new(authorities: &Authorities, timeout: Duration) -> Result<Self, rustls::Error> {
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(authorities.client_config(Vec::new())?.with_no_client_auth())
            .https_or_http()
            .enable_http1()
            .build();
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(4));
        Ok(Self { client: builder.build(connector), timeout, max_body: MAX_BODY })
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn with_max_body(self, max_body: usize) -> Self {
        Self { max_body, ..self }
    }

    /// For a public document, since it follows redirects.
    pub async fn get(&self, mut url: Uri) -> anyhow::Result<Response<Bytes>> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.fetch(Request::get(&url).body(Bytes::new())?).await?;
            match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
                Some(location) => url = redirected(&url, location.to_str()?)?,
                None => return Ok(response),
            }
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }

    pub async fn fetch(&self, mut request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        request.headers_mut().insert(USER_AGENT, AGENT);
        let exchange = async {
            let (head, body) = self.client.request(request.map(Full::new)).await?.into_parts();
            let body = Limited::new(body, self.max_body)
                .collect()
                .await
                .map_err(|error| anyhow!(error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        match timeout(self.timeout, exchange).await {
            Ok(answer) => answer,
            Err(_) => Err(anyhow!("no answer within {:?}", self.timeout)),
        }
    }
}

fn redirected(from: &Uri, location: &str) -> anyhow::Result<Uri> {
    let to: Uri = url::Url::parse(&from.to_string())?.join(location)?.as_str().parse()?;
    ensure!(
        from.scheme() != Some(&Scheme::HTTPS) || to.scheme() == from.scheme(),
        "it redirects from https to http"
    );
    Ok(to)
}
