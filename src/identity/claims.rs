//! What one source of identity vouches for.

use std::sync::{Arc, Once};

use serde_json::Value;
use smallvec::SmallVec;
use tracing::warn;

use crate::algorithm::BillingDay;
use crate::policy::ApiKeyId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claims {
    pub tenant: Option<Arc<str>>,
    pub user: Option<Arc<str>>,
    pub plan: Option<Arc<str>>,
    pub billing_day: Option<BillingDay>,
}

impl Claims {
    /// From the text that a source has for each. A billing day that is not one counts as missing.
    pub fn from_texts([tenant, user, plan, billing_day]: [Option<Arc<str>>; 4]) -> Self {
        static WARNING: Once = Once::new();
        let parsed = billing_day.as_deref().and_then(BillingDay::parse);
        if billing_day.is_some() && parsed.is_none() {
            let tenant = tenant.as_deref();
            WARNING.call_once(|| {
                warn!(tenant, "a billing day is not from 1 to 31, so it is not used")
            });
        }
        Self { tenant, user, plan, billing_day: parsed }
    }
}

/// A name in JSON, where ids are often numbers.
pub fn json_name(value: &Value) -> Option<Arc<str>> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.as_str().into()),
        Value::Number(number) => Some(number.to_string().into()),
        _ => None,
    }
}

/// A token, or an API key, that has been found good.
#[derive(Clone)]
pub struct Verified {
    pub api_key: Option<ApiKeyId>,
    pub names: Claims,
}

/// All the good credentials of one kind in a request.
pub type VerifiedList = SmallVec<[Verified; 1]>;
