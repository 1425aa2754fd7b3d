//! What a config makes it possible to learn about a caller.

use super::{IdentityResolver, Jwt};

#[derive(Clone, Copy)]
pub struct Capabilities {
    pub api_keys: bool,
    pub users: bool,
    /// Whether there can be tenants, and plans, besides the listed ones.
    pub unlisted_tenants: bool,
    pub unlisted_plans: bool,
}

impl Capabilities {
    pub fn tenants(self) -> bool {
        self.api_keys || self.unlisted_tenants
    }

    pub fn any(self) -> bool {
        self.tenants() || self.users
    }
}

impl IdentityResolver {
    pub fn capabilities(&self) -> Capabilities {
        if self.has_stated_callers {
            return Capabilities {
                api_keys: true,
                users: true,
                unlisted_tenants: true,
                unlisted_plans: true,
            };
        }
        let (gateway, looks_up) = (&self.gateway, self.lookup.is_some());
        let claims = self.jwt.as_ref().map(Jwt::claims);
        let claims_user = claims.is_some_and(|claims| claims.user.is_some());
        let claims_tenant = claims.is_some_and(|claims| claims.tenant.is_some());
        let claims_plan = claims.is_some_and(|claims| claims.plan.is_some());

        Capabilities {
            api_keys: self.takes_keys(),
            users: looks_up || claims_user || gateway.user.is_some(),
            unlisted_tenants: looks_up || claims_tenant || gateway.tenant.is_some(),
            unlisted_plans: looks_up || claims_plan || gateway.plan.is_some(),
        }
    }
}
