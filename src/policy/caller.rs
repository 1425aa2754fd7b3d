//! Who sent a request.

use std::iter;
use std::net::IpAddr;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::algorithm::BillingDay;

/// The SHA-256 of an API key, which is all that is ever kept of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKeyId(pub [u8; 32]);

impl ApiKeyId {
    pub fn of(key: &[u8]) -> Self {
        Self(Sha256::digest(key).into())
    }

    /// As the config and the admin API write it.
    pub fn written(self) -> String {
        format!("sha256:{}", hex::encode(self.0))
    }
}

/// Who is calling. Everything here has been verified.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub ip: IpAddr,
    pub api_key: Option<ApiKeyId>,
    pub user: Option<Arc<str>>,
    pub tenant: Option<Arc<str>>,
    pub plan: Option<Arc<str>>,
    pub billing_day: Option<BillingDay>,
}

impl Caller {
    pub fn anonymous(ip: IpAddr) -> Self {
        Self { ip, api_key: None, user: None, tenant: None, plan: None, billing_day: None }
    }

    pub fn is_authenticated(&self) -> bool {
        self.api_key.is_some() || self.user.is_some() || self.tenant.is_some()
    }
}

/// Everyone whom a request's credentials name. They all have the same address.
#[derive(Clone, Debug)]
pub struct Callers {
    pub first: Caller,
    /// Empty unless credentials disagree on the tenant, the user or the key.
    pub others: Vec<Caller>,
}

impl Callers {
    pub fn iter(&self) -> impl Iterator<Item = &Caller> {
        iter::once(&self.first).chain(&self.others)
    }

    pub fn nth(&self, position: usize) -> &Caller {
        self.iter().nth(position).unwrap_or(&self.first)
    }
}
