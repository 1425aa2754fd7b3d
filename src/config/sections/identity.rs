//! `[identity]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::needs_trusted_proxies;
use super::jwt::JwtSection;
use super::lookup::LookupSection;
use super::tenants::{self, TenantSection};
use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parsed, parsed};
use crate::identity::{Capabilities, GatewayHeaders, IdentityResolver, TrustedProxies};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct IdentitySection {
    /// One or several. Default: x-api-key. In "authorization", the key is a Bearer token.
    api_key_header: Option<OneOrMany<Parsed<HeaderName>>>,
    /// A file of more tenants, reloaded with the config.
    tenants_file: Option<PathBuf>,
    /// Headers in which a trusted gateway names the caller.
    headers: HeadersSection,
    /// Verifies Bearer tokens.
    jwt: Option<JwtSection>,
    /// Asks the application about API keys that are not listed.
    lookup: Option<LookupSection>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct HeadersSection {
    /// The header that names the tenant.
    tenant: Option<Parsed<HeaderName>>,
    /// The header that names the user.
    user: Option<Parsed<HeaderName>>,
    /// The header that names the plan.
    plan: Option<Parsed<HeaderName>>,
    /// The header that has the billing day.
    billing_day: Option<Parsed<HeaderName>>,
}

impl IdentitySection {
    pub fn api_key_headers(&self, root: &KeyPath<'_>) -> Result<Vec<HeaderName>, Error> {
        let listed = self.api_key_header.as_ref().map(|OneOrMany(names)| OneOrMany(names.clone()));
        let names = parsed(&root.key("identity"), "api_key_header", listed)?;
        Ok(if names.is_empty() { vec![HeaderName::from_static("x-api-key")] } else { names })
    }

    pub fn build(
        self,
        root: &KeyPath<'_>,
        proxies: TrustedProxies,
        listed: BTreeMap<String, TenantSection>,
        has_stated_callers: bool,
        warnings: &mut Vec<String>,
    ) -> Result<(IdentityResolver, Capabilities), Error> {
        let at = root.key("identity");
        let (api_key_headers, gateway) = (self.api_key_headers(root)?, self.headers.build());
        if !gateway.is_empty() && proxies.trusted.is_empty() {
            return Err(needs_trusted_proxies(&at.key("headers"), "identity headers are"));
        }

        let tenants = tenants::build(root, listed, self.tenants_file.as_deref())?;
        let jwt = self.jwt.map(|jwt| jwt.build(&at.key("jwt"), warnings)).transpose()?;
        let lookup = self.lookup.map(|lookup| lookup.build(&at.key("lookup"), &api_key_headers[0]));
        let lookup = lookup.transpose()?;
        let identity = IdentityResolver {
            proxies,
            api_key_headers,
            gateway,
            tenants,
            jwt,
            lookup,
            has_stated_callers,
        };

        let mut capabilities = identity.capabilities();
        // A tenants file may be empty today.
        capabilities.api_keys |= self.tenants_file.is_some();
        Ok((identity, capabilities))
    }
}

impl HeadersSection {
    fn build(self) -> GatewayHeaders {
        let name = |header: Option<Parsed<HeaderName>>| header.map(|Parsed(name)| name);
        GatewayHeaders {
            tenant: name(self.tenant),
            user: name(self.user),
            plan: name(self.plan),
            billing_day: name(self.billing_day),
        }
    }
}
