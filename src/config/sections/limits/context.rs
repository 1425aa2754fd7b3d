//! What the rest of the config says that a limit has to agree with.

use crate::algorithm::OnFailure;
use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::identity::{Capabilities, IdentityResolver};

pub struct Context<'a> {
    pub identity: &'a IdentityResolver,
    pub capabilities: Capabilities,
    /// The default for limits; `None` without Redis.
    pub on_failure: Option<OnFailure>,
    pub has_decision_service: bool,
    pub has_attributes: bool,
    pub warnings: Vec<String>,
}

impl Context<'_> {
    pub fn need_identity(&self, at: &KeyPath<'_>, what: &str) -> Result<(), Error> {
        if self.capabilities.any() { Ok(()) } else { Err(no_source(at, what)) }
    }

    pub fn need_attributes(&self, at: &KeyPath<'_>) -> Result<(), Error> {
        if self.has_attributes {
            return Ok(());
        }
        Err(at
            .error("nothing in this config supplies attributes")
            .help("they come from a [[decision_service]] whose protocol is \"envoy\" or \"json\""))
    }

    pub fn check_plan(&mut self, at: &KeyPath<'_>, plan: &str) -> Result<(), Error> {
        if self.capabilities.unlisted_plans {
            return Ok(());
        }
        self.need_identity(at, "a plan")?;
        let plans = self.identity.tenants.plans();
        self.check_name(at, plan, plans, format!("no tenant is on plan `{plan}`"))
    }

    pub fn check_tenant(&mut self, at: &KeyPath<'_>, tenant: &str) -> Result<(), Error> {
        if self.capabilities.unlisted_tenants || self.identity.tenants.contains(tenant) {
            return Ok(());
        }
        self.need_identity(at, "a tenant")?;
        let names = self.identity.tenants.names();
        self.check_name(at, tenant, names, format!("there is no tenant `{tenant}`"))
    }

    /// An unused name is only a warning: removing a tenant must not be blocked by a mention of it.
    fn check_name<'n>(
        &mut self,
        at: &KeyPath<'_>,
        name: &str,
        known: impl Iterator<Item = &'n str>,
        complaint: String,
    ) -> Result<(), Error> {
        let alike: Vec<_> = known.filter(|known| known.eq_ignore_ascii_case(name)).collect();
        if alike.contains(&name) {
            return Ok(());
        }
        if let Some(known) = alike.first() {
            return Err(at.error(complaint).help(format!("did you mean `{known}`?")));
        }
        if !self.warnings.contains(&complaint) {
            self.warnings.push(complaint);
        }
        Ok(())
    }
}

pub fn no_source(at: &KeyPath<'_>, what: &str) -> Error {
    at.error(format!("{what} needs a source of identity, and none provides it")).help(
        "list `api_keys` under [tenants.NAME], \
         or set up [identity.jwt], [identity.lookup] or [identity.headers]",
    )
}

/// The error points at `field`.
pub fn clash(at: &KeyPath<'_>, field: &str, other: &str, why: &str) -> Error {
    at.key(field).error(format!("`{field}` means nothing with `{other}`")).help(why)
}
