//! Calls the admin API.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use clap::Args;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request};
use serde::Serialize;

use crate::admin::api::{Endpoint, Problem};
use crate::cli::block_on;
use crate::cli::exit::CliError;
use crate::cli::flags::{ConfigFile, Output};
use crate::cli::table::printable;
use crate::config::AdminAccess;
use crate::http_client::HttpClient;
use crate::server::{DEFAULT_ADMIN, reachable};
use crate::tls::Authorities;

const TOKEN_VARIABLE: &str = "TIDEGATE_ADMIN_TOKEN";
/// A page of usage by day can be tens of megabytes.
const MAX_REPLY: usize = 512 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct AdminClientArgs {
    /// The admin port, with the token in $TIDEGATE_ADMIN_TOKEN [default: as in the config]
    #[arg(long, value_name = "URL", conflicts_with = "config")]
    admin: Option<String>,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

impl AdminClientArgs {
    pub fn run<E: Endpoint>(
        &self,
        request: &E,
        in_words: impl FnOnce(&E::Reply, &mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.print(&self.call(request)?, in_words)
    }

    pub fn wants_json(&self) -> bool {
        self.output.json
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
        let request = Request::builder()
            .method(E::METHOD)
            .uri(format!("{url}{}", E::PATH))
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .header(CONTENT_TYPE, "application/json")
            .body(Bytes::from(body))?;

        let is_secure = url.to_ascii_lowercase().starts_with("https:");
        let authorities = if is_secure { Authorities::of_system() } else { Authorities::default() };
        let response = block_on(async {
            HttpClient::new(&authorities, TIMEOUT)?.with_max_body(MAX_REPLY).fetch(request).await
        });
        let response = response.with_context(|| format!("cannot reach Tidegate at {url}"))?;

        let strange = || {
            format!(
                "{url} answered {}, and is not the admin port of this version of Tidegate",
                response.status()
            )
        };
        if response.status().is_success() {
            return serde_json::from_slice(response.body()).ok().with_context(strange);
        }
        let problem: Problem =
            serde_json::from_slice(response.body()).ok().with_context(strange)?;
        match (problem.status, printable(&problem.detail)) {
            (400, detail) => bail!(CliError::Usage(detail)),
            (404, detail) => bail!(CliError::NotFound(detail)),
            (_, detail) => bail!(detail),
        }
    }

    fn access(&self) -> anyhow::Result<(String, String)> {
        let own_token = std::env::var(TOKEN_VARIABLE).ok().map(|token| token.trim().to_owned());
        if let Some(url) = &self.admin {
            let missing =
                || CliError::Usage(format!("--admin needs the token in {TOKEN_VARIABLE}"));
            let scheme = if url.contains("://") { "" } else { "http://" };
            return Ok((
                format!("{scheme}{}", url.trim_end_matches('/')),
                own_token.ok_or_else(missing)?,
            ));
        }
        let AdminAccess { listen, token } = AdminAccess::load(&self.file.path(), own_token)?;
        let missing = || {
            CliError::Usage(format!(
                "the config has no admin.token, so the API is off, or needs one of admin.tokens in {TOKEN_VARIABLE}"
            ))
        };
        let address = reachable(listen.unwrap_or(DEFAULT_ADMIN));
        Ok((format!("http://{address}"), token.ok_or_else(missing)?))
    }
}
