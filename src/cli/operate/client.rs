//! Calls the admin API.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use clap::Args;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request};
use rustls::RootCertStore;
use serde::Serialize;

use crate::admin::api::{Endpoint, Problem};
use crate::cli::listen::DEFAULT_ADMIN;
use crate::cli::table::printable;
use crate::cli::{ConfigFile, Output, USAGE, block_on};
use crate::config;
use crate::fetch::Fetcher;

const TOKEN_VARIABLE: &str = "TIDEGATE_ADMIN_TOKEN";
const TIMEOUT: Duration = Duration::from_secs(30);

/// The failures that have an exit status of their own. Any other is 1.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("{0}")]
    Wrong(String),
    #[error("{0}")]
    Unwell(String),
    #[error("{0}")]
    NotFound(String),
}

impl Trouble {
    pub fn status(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Wrong(_) => USAGE,
            Self::Unwell(_) => 3,
            Self::NotFound(_) => 4,
        })
    }
}

#[derive(Args)]
pub struct Connection {
    /// The admin port, with the token in $TIDEGATE_ADMIN_TOKEN [default: as in the config]
    #[arg(long, value_name = "URL", conflicts_with = "config")]
    admin: Option<String>,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

impl Connection {
    pub fn run<E: Endpoint>(
        &self,
        request: &E,
        in_words: impl FnOnce(&E::Reply, &mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.print(&self.call(request)?, in_words)
    }

    pub fn print<T: Serialize>(
        &self,
        reply: &T,
        in_words: impl FnOnce(&T, &mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.output.print(reply, |out| in_words(reply, out))
    }

    pub fn call<E: Endpoint>(&self, request: &E) -> anyhow::Result<E::Reply> {
        let (url, token) = self.access()?;
        let body = if E::METHOD == Method::GET { Vec::new() } else { serde_json::to_vec(request)? };
        let request = (Request::builder().method(E::METHOD).uri(format!("{url}{}", E::PATH)))
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .header(CONTENT_TYPE, "application/json")
            .body(Bytes::from(body))?;
        let mut roots = RootCertStore::empty();
        if url.starts_with("https:") {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let response = block_on(async { Fetcher::new(roots, TIMEOUT)?.fetch(request).await });
        let response = response.with_context(|| format!("cannot reach Tidegate at {url}"))?;

        let strange =
            || format!("{url} answered {}, and is not Tidegate's admin port", response.status());
        if response.status().is_success() {
            return serde_json::from_slice(response.body()).ok().with_context(strange);
        }
        let problem: Problem =
            serde_json::from_slice(response.body()).ok().with_context(strange)?;
        match (problem.status, printable(&problem.detail)) {
            (400, detail) => bail!(Trouble::Wrong(detail)),
            (404, detail) => bail!(Trouble::NotFound(detail)),
            (_, detail) => bail!(detail),
        }
    }

    fn access(&self) -> anyhow::Result<(String, String)> {
        if let Some(url) = &self.admin {
            let missing =
                |_| Trouble::Wrong(format!("--admin needs the token in {TOKEN_VARIABLE}"));
            let scheme = if url.contains("://") { "" } else { "http://" };
            let token = std::env::var(TOKEN_VARIABLE).map_err(missing)?;
            return Ok((format!("{scheme}{}", url.trim_end_matches('/')), token.trim().into()));
        }
        let (address, token) = config::admin_access(&self.file.path())?;
        let missing = || Trouble::Wrong("the config has no admin.token, so the API is off".into());
        let address = match address.unwrap_or(DEFAULT_ADMIN) {
            SocketAddr::V4(any) if any.ip().is_unspecified() => {
                (Ipv4Addr::LOCALHOST, any.port()).into()
            }
            SocketAddr::V6(any) if any.ip().is_unspecified() => {
                (Ipv6Addr::LOCALHOST, any.port()).into()
            }
            address => address,
        };
        Ok((format!("http://{address}"), token.ok_or_else(missing)?))
    }
}
