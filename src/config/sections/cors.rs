//! `[cors]`.

use http::Uri;
use schemars::JsonSchema;
use serde::Deserialize;

use super::limits::{Context, LimitSection};
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parse, Parsed, parsed};
use crate::config::{Error, RateSpec};
use crate::policy::{Limit, Origins, Preflights};

const LIMIT: &str = "cors.preflight";
const DEFAULT_RATE: &str = "50/s";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct CorsSection {
    /// Origins that may read Tidegate's answers to requests with credentials.
    origins: OneOrMany<Parsed<WebOrigin>>,
    /// The only limit on their preflights, for each address. Default: 50/s.
    preflight_rate: Option<Parsed<RateSpec>>,
}

impl CorsSection {
    pub fn build(
        self,
        at: &KeyPath<'_>,
        limits: &[Limit],
        context: &mut Context<'_>,
    ) -> Result<Preflights, Error> {
        if limits.iter().any(|limit| limit.name() == LIMIT) {
            return Err(at.error(format!("[cors] needs the name `{LIMIT}`, which a limit has")));
        }
        let origins = parsed(at, "origins", Some(self.origins))?;
        let rate = match self.preflight_rate {
            Some(Parsed(rate)) => rate,
            None => RateSpec::parse(DEFAULT_RATE).map_err(Error::new)?,
        };
        let limit = LimitSection::per_address(rate, None);
        Ok(Preflights {
            origins: Origins(origins.into_iter().map(|WebOrigin(origin)| origin).collect()),
            api_key_headers: context.identity.api_key_headers.clone(),
            limit: limit.build(at, limits.len(), LIMIT, context)?,
        })
    }
}

/// As a browser would send it: in lower case, with no default port and no slash.
struct WebOrigin(String);

impl Parse for WebOrigin {
    const EXPECTED: &'static str = "an origin such as \"https://app.example.com\"";

    fn parse(text: &str) -> Result<Self, String> {
        if text.contains('*') {
            return Err("list each origin in full\n\
                        any origin can already read refusals, though without credentials"
                .into());
        }
        let uri: Uri = text.to_lowercase().parse().map_err(|_| Self::unexpected())?;
        let (Some(scheme), Some(host), "/", None) =
            (uri.scheme_str(), uri.host(), uri.path(), uri.query())
        else {
            return Err(Self::unexpected());
        };
        Ok(Self(match (scheme, uri.port_u16()) {
            ("http", Some(80)) | ("https", Some(443)) | (_, None) => format!("{scheme}://{host}"),
            (_, Some(port)) => format!("{scheme}://{host}:{port}"),
        }))
    }
}
