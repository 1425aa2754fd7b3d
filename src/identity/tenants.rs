//! The tenants listed in the config, and their API keys.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::algorithm::BillingDay;
use crate::policy::ApiKeyId;

#[derive(Debug)]
pub struct Tenant {
    pub name: Arc<str>,
    pub plan: Option<Arc<str>>,
    pub billing_day: Option<BillingDay>,
}

#[derive(Debug, Default)]
pub struct Tenants {
    by_name: HashMap<Arc<str>, Arc<Tenant>>,
    plans: HashSet<Arc<str>>,
    /// Looking up the digest leaks nothing about a key through timing.
    by_key: HashMap<ApiKeyId, Arc<Tenant>>,
}

impl Tenants {
    /// `None` if the name is taken.
    pub fn add(
        &mut self,
        name: &str,
        plan: Option<&str>,
        billing_day: Option<BillingDay>,
    ) -> Option<Arc<Tenant>> {
        let plan = plan.map(|plan| self.plans.get(plan).cloned().unwrap_or_else(|| plan.into()));
        self.plans.extend(plan.clone());
        let tenant = Arc::new(Tenant { name: name.into(), plan, billing_day });
        self.by_name.insert(tenant.name.clone(), tenant.clone()).is_none().then_some(tenant)
    }

    /// Fails with the key's owner if it already has one.
    pub fn add_key(&mut self, key: ApiKeyId, tenant: &Arc<Tenant>) -> Result<(), Arc<Tenant>> {
        self.by_key.insert(key, tenant.clone()).map_or(Ok(()), Err)
    }

    pub fn have_keys(&self) -> bool {
        !self.by_key.is_empty()
    }

    pub fn owner_of(&self, key: ApiKeyId) -> Option<&Tenant> {
        self.by_key.get(&key).map(|tenant| &**tenant)
    }

    pub fn count_keys(&self, name: &str) -> usize {
        self.by_key.values().filter(|tenant| &*tenant.name == name).count()
    }

    pub fn plan_of(&self, name: &str) -> Option<Arc<str>> {
        self.by_name.get(name)?.plan.clone()
    }

    pub fn billing_day_of(&self, name: &str) -> Option<BillingDay> {
        self.by_name.get(name)?.billing_day
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(|name| &**name)
    }

    pub fn plans(&self) -> impl Iterator<Item = &str> {
        self.plans.iter().map(|plan| &**plan)
    }
}
