//! `[tenants.NAME]`, in the main file and in the tenants file.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::algorithm::BillingDay;
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parse, Parsed, refuse_bare_variable};
use crate::config::{Error, tenants_file};
use crate::identity::Tenants;
use crate::policy::ApiKeyId;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct TenantSection {
    /// Picks the numbers under `plans` in each limit.
    plan: Option<String>,
    /// The day on which its months begin. Default: 1.
    billing_day: Option<Parsed<BillingDay>>,
    /// Keys, or "sha256:" and the hex digest of a key.
    api_keys: OneOrMany<Parsed<ApiKeyId>>,
}

pub fn build(
    root: &KeyPath<'_>,
    sections: BTreeMap<String, TenantSection>,
    file: Option<&Path>,
) -> Result<Tenants, Error> {
    let mut tenants = Tenants::default();
    add_tenants(root, sections, &mut tenants)?;
    if let Some(path) = file {
        let identity = root.key("identity");
        let at = identity.key("tenants_file");
        tenants_file::read(&at, path, |part, sections| add_tenants(part, sections, &mut tenants))?;
    }
    Ok(tenants)
}

fn add_tenants(
    root: &KeyPath<'_>,
    sections: BTreeMap<String, TenantSection>,
    tenants: &mut Tenants,
) -> Result<(), Error> {
    let at = root.key("tenants");
    for (name, section) in sections {
        let at = at.key(&name);
        let tenant = tenants
            .add(&name, section.plan.as_deref(), section.billing_day.map(|Parsed(day)| day))
            .ok_or_else(|| {
                at.error(format!(
                    "tenant `{name}` is in the main config too, or in this file twice"
                ))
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
            _ => refuse_bare_variable(text).map(|()| Self::of(text.as_bytes())),
        }
    }
}

impl Parse for BillingDay {
    const EXPECTED: &'static str = "a day of the month, from 1 to 31";
    const MAY_BE_A_NUMBER: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(Self::unexpected)
    }
}
