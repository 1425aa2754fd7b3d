//! `[identity.lookup]`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use super::http_client::http_client;
use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{Endpoint, Parsed};
use crate::identity::Lookup;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct LookupSection {
    /// Gets the key's header, and answers with its tenant, user and plan.
    url: Parsed<Endpoint>,
    /// How long an answer is kept. Default: 1min.
    cache: Option<Parsed<Duration>>,
    /// PEM authorities that vouch for `url`.
    ca_file: Option<PathBuf>,
}

impl LookupSection {
    pub fn build(self, at: &KeyPath<'_>, header: &HeaderName) -> Result<Arc<Lookup>, Error> {
        let Parsed(Endpoint(url)) = self.url;
        let http_client = http_client(at, &url, self.ca_file.as_deref())?;
        let fresh_for = self.cache.map_or(Duration::from_secs(60), |Parsed(span)| span);
        let lookup = Lookup::new(url, header.clone(), fresh_for, http_client);
        lookup.map(Arc::new).ok_or_else(|| at.error("the limits on lookups cannot be set up"))
    }
}
