//! `tidegate explain`: what would happen to one request, and why. It spends nothing.

mod report;

use std::net::IpAddr;

use anyhow::Context;
use clap::Args;
use http::header::HOST;
use http::{HeaderName, HeaderValue, Method, Uri};

use self::report::Report;
use super::block_on;
use super::flags::{Attributes, ConfigFile, Output, parsed};
use crate::policy::Body;
use crate::{files, proxy};

#[derive(Args)]
pub struct Explain {
    #[arg(value_parser = parsed::<Method>)]
    method: Method,
    /// A whole URL, or just a path
    url: Uri,
    /// A request header, such as 'X-Api-Key: …'
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The request's body; @FILE reads it from a file
    #[arg(short = 'd', long, visible_alias = "data", value_name = "TEXT")]
    body: Option<String>,
    /// The address that the connection comes from
    #[arg(long, value_name = "ADDR", default_value = "192.0.2.1")]
    ip: IpAddr,
    #[command(flatten)]
    attributes: Attributes,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

impl Explain {
    pub fn execute(self) -> anyhow::Result<()> {
        let rules = self.file.load()?.rules;
        let (peer, mut head) = (self.ip.to_canonical(), self.head()?);
        proxy::prepare(&mut head, peer, &rules).map_err(anyhow::Error::msg)?;
        let identified = block_on(async { Ok(rules.limiter.identify(&head.headers, peer).await) })?;

        let attributes = &self.attributes.attributes;
        let sent = self.body(rules.bodies.each)?;
        let request = proxy::view(&head, !sent.is_empty()).with_attributes(attributes);
        let body =
            rules.limiter.body_reader(&request, &identified).map(|reader| reader.read(&sent));
        let request = request.with_body(body.as_ref().map_or(Body::Unknown, Body::Read));
        // Only a question to the decision service has attributes.
        let is_proxied = attributes.is_empty() && !rules.routes.is_empty();
        let report = Report::of(&rules, &request, &identified, is_proxied);
        self.output.print(&report, |out| report.write(out))
    }

    fn body(&self, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
        let text = self.body.as_deref().unwrap_or_default();
        let Some(path) = text.strip_prefix('@') else { return Ok(text.into()) };
        files::read(path.as_ref(), max_bytes as u64).with_context(|| format!("cannot read {path}"))
    }

    fn head(&self) -> anyhow::Result<http::request::Parts> {
        let (mut head, ()) =
            http::Request::builder().method(&self.method).uri(&self.url).body(())?.into_parts();
        for (header, nth) in self.headers.iter().zip(1..) {
            let malformed = || format!("header {nth} is not of the form 'Name: value'");
            let (name, value) = parse_header(header).with_context(malformed)?;
            head.headers.append(name, value);
        }

        // As with curl, a Host header beats the URL.
        let host = self.url.authority().map_or("localhost", http::uri::Authority::as_str);
        head.headers.entry(HOST).or_insert(host.parse()?);
        if self.url.scheme().is_some() {
            let query = self.url.query().map(|query| format!("?{query}")).unwrap_or_default();
            head.uri = format!("{}{query}", self.url.path()).parse()?;
        }
        Ok(head)
    }
}

fn parse_header(text: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':')?;
    Some((name.trim().parse().ok()?, HeaderValue::from_bytes(value.trim().as_bytes()).ok()?))
}
