//! `timezone`, `record` and `notify_at`: the fields of a quota that is sold.

use std::sync::Arc;

use crate::algorithm::{Algorithm, Calendar, Scope};
use crate::config::key_path::KeyPath;
use crate::config::value::{OneOrMany, Parse, Parsed, parsed};
use crate::config::{Error, nearest};
use crate::policy::{Allowance, KeyPart, Limit, Tracking};

pub struct TrackingFields {
    pub timezone: Option<Parsed<Calendar>>,
    pub record: bool,
    pub notify_at: Option<OneOrMany<Parsed<Threshold>>>,
}

impl TrackingFields {
    pub fn apply(self, at: &KeyPath<'_>, limit: &mut Limit) -> Result<(), Error> {
        let is_fixed_window = limit.algorithm == Algorithm::FixedWindow;
        if let Some(Parsed(calendar)) = self.timezone {
            let has_days = limit.allowances.quotas().any(|quota| quota.rate().is_whole_days());
            if !(self.record || (is_fixed_window && has_days)) {
                return Err(at
                    .key("timezone")
                    .error("`timezone` means nothing to this limit")
                    .help(
                        "it is for `record`, and for a \"fixed-window\" of days, weeks or months",
                    ));
            }
            set_calendar(limit, calendar);
        }

        let thresholds = parsed(at, "notify_at", self.notify_at)?;
        let mut notify_at: Vec<_> = thresholds.into_iter().map(|Threshold(share)| share).collect();
        notify_at.sort_by(f64::total_cmp);
        if !notify_at.is_empty() && (!is_fixed_window || limit.scope != Scope::Shared) {
            return Err(at
                .key("notify_at")
                .error("`notify_at` needs a fixed window that the fleet shares")
                .help("set `algorithm = \"fixed-window\"`, and leave `scope` out"));
        }
        if !self.record && notify_at.is_empty() {
            return Ok(());
        }

        if !limit.key.parts().iter().any(KeyPart::is_verified_identity) {
            let field = if self.record { "record" } else { "notify_at" };
            return Err(at
                .key(field)
                .error(format!("`{field}` covers only verified tenants and users"))
                .help("add `key = \"tenant\"`, or `user` or `api_key`"));
        }
        let tracking = Tracking { limit: limit.name().into(), record: self.record, notify_at };
        limit.tracking = Some(Arc::new(tracking));
        Ok(())
    }
}

/// The quotas get it too, so that they are described with their zone.
fn set_calendar(limit: &mut Limit, calendar: Calendar) {
    limit.calendar = calendar;
    let all = &mut limit.allowances;
    for allowance in all.plans.values_mut().chain(all.tenants.values_mut()).chain([&mut all.own]) {
        if let Allowance::Limited(quota) = allowance {
            *quota = quota.on_calendar(calendar);
        }
    }
}

pub struct Threshold(f64);

impl Parse for Threshold {
    const EXPECTED: &'static str = "a share of the capacity up to 1, such as 0.8";
    const MAY_BE_A_NUMBER: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let share = text.parse().ok().filter(|&share| share > 0.0 && share <= 1.0);
        share.map(Self).ok_or_else(Self::unexpected)
    }
}

impl Parse for Calendar {
    const EXPECTED: &'static str = "a time zone such as \"America/New_York\"";

    fn parse(text: &str) -> Result<Self, String> {
        Self::in_zone(text).ok_or_else(|| match nearest(text, Self::zone_names()) {
            Some(name) => format!("unknown time zone\ndid you mean \"{name}\"?"),
            None => Self::unexpected(),
        })
    }
}
