//! Who is calling: `[client]`, `[identity]` and `[tenants]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use http::HeaderName;
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Error;
use super::credentials::{JwtSection, LookupSection};
use super::source::{Place, Source};
use super::value::{List, Parse, Text};
use crate::identity::{GatewayHeaders, Identifier, Jwt, Proxies, Tenants};
use crate::policy::{ApiKeyId, Networks};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ClientSection {
    /// Peers that may say who the client is. Default: nobody.
    trusted_proxies: List<Text<IpNet>>,
    /// Where they say it. Default: x-forwarded-for.
    ip_header: Option<Text<HeaderName>>,
    /// Whether trusted proxies start each connection with a PROXY header.
    proxy_protocol: bool,
    /// Addresses that get 403.
    deny: List<Text<IpNet>>,
    /// Addresses to which no limit applies.
    exempt: List<Text<IpNet>>,
}

impl ClientSection {
    /// The proxies, then the denied and the exempt addresses.
    pub fn build(self, at: &Place<'_>) -> Result<(Proxies, Networks, Networks), Error> {
        let trusted: Networks = self.trusted_proxies.values().collect();
        if self.ip_header.is_some() && trusted.is_empty() {
            return Err(needs_trusted_proxies(&at.key("ip_header"), "`ip_header` is"));
        }
        if self.proxy_protocol && trusted.is_empty() {
            return Err(needs_trusted_proxies(&at.key("proxy_protocol"), "a PROXY header is"));
        }
        let ip_header = header_or(self.ip_header, "x-forwarded-for");
        let proxies = Proxies { trusted, ip_header, proxy_protocol: self.proxy_protocol };
        Ok((proxies, self.deny.values().collect(), self.exempt.values().collect()))
    }
}

fn needs_trusted_proxies(at: &Place<'_>, subject: &str) -> Error {
    at.error(format!("{subject} believed only from trusted proxies, and there are none"))
        .help("list them under [client], as in `trusted_proxies = [\"10.0.0.0/8\"]`")
}

fn header_or(given: Option<Text<HeaderName>>, default: &'static str) -> HeaderName {
    given.map_or(HeaderName::from_static(default), |Text(name)| name)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct IdentitySection {
    /// Default: x-api-key. With "authorization", the key is a Bearer token.
    api_key_header: Option<Text<HeaderName>>,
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
    tenant: Option<Text<HeaderName>>,
    /// The header that names the user.
    user: Option<Text<HeaderName>>,
    /// The header that names the plan.
    plan: Option<Text<HeaderName>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct TenantSection {
    /// Picks the numbers under `plans` in each limit.
    plan: Option<String>,
    /// Keys, or "sha256:" and the hex digest of a key.
    api_keys: List<Text<ApiKeyId>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct TenantsFile {
    tenants: BTreeMap<String, TenantSection>,
}

/// What the config can learn about a caller.
#[derive(Clone, Copy)]
pub struct Sources {
    pub api_keys: bool,
    pub users: bool,
    /// Whether there can be tenants, and plans, besides the listed ones.
    pub unlisted_tenants: bool,
    pub unlisted_plans: bool,
}

impl Sources {
    pub fn any(self) -> bool {
        self.api_keys || self.users || self.unlisted_tenants
    }
}

impl IdentitySection {
    pub fn build(
        self,
        root: &Place<'_>,
        proxies: Proxies,
        listed: BTreeMap<String, TenantSection>,
        warnings: &mut Vec<String>,
    ) -> Result<(Identifier, Sources), Error> {
        let name = |header: Option<Text<HeaderName>>| header.map(|Text(name)| name);
        let HeadersSection { tenant, user, plan } = self.headers;
        let gateway = GatewayHeaders { tenant: name(tenant), user: name(user), plan: name(plan) };
        if gateway.names().next().is_some() && proxies.trusted.is_empty() {
            let at = root.key("identity");
            return Err(needs_trusted_proxies(&at.key("headers"), "identity headers are"));
        }

        let mut tenants = Tenants::default();
        add_tenants(root, listed, &mut tenants)?;
        if let Some(path) = &self.tenants_file {
            let source = Source::read(&root.source.resolve(path), root.source.files)?;
            let file: TenantsFile = source.deserialize()?;
            add_tenants(&source.root(), file.tenants, &mut tenants)?;
        }
        let api_key_header = header_or(self.api_key_header, "x-api-key");
        let at = root.key("identity");
        let jwt = self.jwt.map(|jwt| jwt.build(&at.key("jwt"), warnings)).transpose()?;
        let lookup = self
            .lookup
            .map(|it| it.build(&at.key("lookup"), api_key_header.clone()))
            .transpose()?;

        let (claims, looks_up) = (jwt.as_ref().map(Jwt::claims), lookup.is_some());
        let sources = Sources {
            // A tenants file may be empty today.
            api_keys: looks_up || tenants.have_keys() || self.tenants_file.is_some(),
            users: looks_up || gateway.user.is_some() || claims.is_some_and(|it| it.user.is_some()),
            unlisted_tenants: looks_up
                || gateway.tenant.is_some()
                || claims.is_some_and(|it| it.tenant.is_some()),
            unlisted_plans: looks_up
                || gateway.plan.is_some()
                || claims.is_some_and(|it| it.plan.is_some()),
        };
        Ok((Identifier { proxies, api_key_header, gateway, tenants, jwt, lookup }, sources))
    }
}

fn add_tenants(
    root: &Place<'_>,
    sections: BTreeMap<String, TenantSection>,
    tenants: &mut Tenants,
) -> Result<(), Error> {
    let at = root.key("tenants");
    for (name, section) in sections {
        let at = at.key(&name);
        let tenant = tenants.add(&name, section.plan.as_deref()).ok_or_else(|| {
            at.error(format!("tenant `{name}` is in the main config too"))
                .help("keep one of the two")
        })?;
        for (index, key) in section.api_keys.values().enumerate() {
            tenants.add_key(key, &tenant).map_err(|owner| {
                let message = format!("this API key is already listed for tenant `{}`", owner.name);
                at.key("api_keys").item(index).error(message)
            })?;
        }
    }
    Ok(())
}

impl Parse for ApiKeyId {
    const EXPECTED: &'static str = "an API key, or \"sha256:\" and the 64 hex digits of its digest";

    fn parse(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            Some((scheme, digits)) if scheme.eq_ignore_ascii_case("sha256") => {
                hex::FromHex::from_hex(digits).map(Self).map_err(|_| Self::unexpected())
            }
            _ if text.is_empty() => Err("an API key cannot be empty".into()),
            _ => Ok(Self::of(text.as_bytes())),
        }
    }
}
