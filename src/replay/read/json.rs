//! A line that is a JSON object.

use std::borrow::Cow;

use foldhash::HashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::entry::{Entry, LogOrigin};
use crate::algorithm::BillingDay;
use crate::llm::ModelCall;
use crate::policy::{ApiKeyId, Caller};
use crate::telemetry::LoggedCall;

/// Values are parsed only when they are asked for. Of a repeated key, the last counts.
pub struct Object<'a>(HashMap<&'a str, &'a RawValue>);

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str(text).ok().map(Self)
    }

    /// A string or a number. A list of strings reads as a repeated header would.
    pub fn text(&self, path: &str) -> Option<Cow<'a, str>> {
        let raw = self.raw(path)?;
        match raw.as_bytes() {
            [b'"', .., b'"'] if !raw.contains('\\') => Some(raw[1..raw.len() - 1].into()),
            [b'"', ..] => serde_json::from_str::<String>(raw).ok().map(Into::into),
            [b'[', ..] => Some(serde_json::from_str::<Vec<String>>(raw).ok()?.join(", ").into()),
            [b'0'..=b'9' | b'-', ..] => Some(raw.into()),
            _ => None,
        }
    }

    fn value<T: Deserialize<'a>>(&self, path: &str) -> Option<T> {
        serde_json::from_str(self.raw(path)?).ok()
    }

    fn raw(&self, path: &str) -> Option<&'a str> {
        self.0.get(path).map(|raw| raw.get()).or_else(|| {
            let (outer, inner) = path.split_once('.')?;
            Self::parse(self.0.get(outer)?.get())?.raw(inner)
        })
    }

    /// Adds to `entry` what only Tidegate's own access log has.
    pub fn complete(&self, entry: &mut Entry, verdict: &str) {
        let name = |field| self.text(field).map(Into::into);
        let names = Caller {
            ip: entry.peer,
            api_key: self.text("api_key").map(|digest| ApiKeyId::of(digest.as_bytes())),
            user: name("user"),
            tenant: name("tenant"),
            plan: name("plan"),
            billing_day: self.text("billing_day").as_deref().and_then(BillingDay::parse),
        };
        entry.names = (names != Caller::anonymous(entry.peer)).then(|| Box::new(names));
        entry.origin = LogOrigin::Tidegate {
            decided: verdict != "undecided",
            blocked: verdict == "denied" && self.text("limit").is_none(),
        };

        // A refusal's status and duration say nothing of what the upstream would have done.
        if !["allowed", "delayed"].contains(&verdict) {
            (entry.status, entry.duration) = (None, None);
        }
        let costs: Option<HashMap<String, u64>> = self.value("stated_costs");
        entry.stated_costs = costs.into_iter().flatten().collect();
        entry.call = self.value("llm").map(|LoggedCall { model, tokens, .. }| {
            Box::new(ModelCall { model, estimate: tokens, ..ModelCall::default() })
        });
    }
}
