//! `tidegate explain`: what would happen to one request, and why. It spends nothing.

mod report;

use std::net::IpAddr;

use anyhow::Context;
use clap::Args;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use self::report::Report;
use super::block_on;
use super::flags::{Attributes, ConfigToCheck, Output, parsed};
use super::offline_request::{OfflineRequest, read_body};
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
    /// Take the caller to be this tenant, with no credential
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Take the caller to be this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Take the caller to be on this plan [default: the tenant's]
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
    #[command(flatten)]
    attributes: Attributes,
    #[command(flatten)]
    config: ConfigToCheck,
    #[command(flatten)]
    output: Output,
}

impl Explain {
    pub fn execute(self) -> anyhow::Result<()> {
        let rules = self.config.load()?.rules;
        let offline = OfflineRequest {
            method: self.method.clone(),
            url: self.url.clone(),
            headers: self.headers()?,
            peer: self.ip,
            names: [&self.tenant, &self.user, &self.plan].map(Clone::clone),
        };
        let (head, identified) = block_on(offline.receive(&rules))?;

        let attributes = &self.attributes.attributes;
        let sent = self.body(rules.bodies.each)?;
        let request = proxy::policy_request(&head, !sent.is_empty()).with_attributes(attributes);
        let body = read_body(&rules, &request, &identified, &sent);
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

    fn headers(&self) -> anyhow::Result<HeaderMap> {
        let header = |(header, nth): (&String, u32)| {
            parse_header(header)
                .with_context(|| format!("header {nth} is not of the form 'Name: value'"))
        };
        self.headers.iter().zip(1..).map(header).collect()
    }
}

fn parse_header(text: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':')?;
    Some((name.trim().parse().ok()?, HeaderValue::from_bytes(value.trim().as_bytes()).ok()?))
}
