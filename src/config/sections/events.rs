//! `[events]`.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;

use super::http_client::http_client;
use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{Endpoint, Parsed, Secret};
use crate::events::Webhook;
use crate::policy::Limit;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct EventsSection {
    /// Gets each event as a POST.
    webhook: Parsed<Endpoint>,
    /// Signs them: "whsec_" and a key in base64.
    secret: Parsed<Secret>,
    /// PEM authorities that vouch for `webhook`.
    ca_file: Option<PathBuf>,
}

impl EventsSection {
    pub fn build(
        self,
        at: &KeyPath<'_>,
        limits: &[Limit],
        warnings: &mut Vec<String>,
    ) -> Result<Webhook, Error> {
        if limits.iter().flat_map(|limit| &limit.tracking).all(|own| own.notify_at.is_empty()) {
            warnings.push("no limit has `notify_at`, so the webhook gets no events".into());
        }
        let (Parsed(Endpoint(url)), Parsed(Secret(secret))) = (self.webhook, self.secret);
        // The libraries of Standard Webhooks decode a secret whether or not it has the prefix.
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| {
                let help = "make one with `echo whsec_$(openssl rand -base64 32)`";
                at.key("secret").error("what follows `whsec_` is not base64").help(help)
            })?,
            None => BASE64_STANDARD.decode(&secret).unwrap_or_else(|_| secret.into()),
        };
        let client = http_client(at, &url, self.ca_file.as_deref())?.with_timeout(TIMEOUT);
        Ok(Webhook { url, key, client })
    }
}
