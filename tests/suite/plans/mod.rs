//! Plans that are sold: billing days, recorded usage, events and the customer's own view.

mod billing_day;
mod config;
mod events;
mod templates;
mod usage;
mod usage_path;

use crate::support::{ADMIN, Upstream};

/// Tenants whose keys are their names, and a limit that `fields` add to.
fn monthly(fields: &str) -> String {
    format!(
        "{ADMIN}tenants.acme.api_keys = 'acme'
         tenants.globex = {{ api_keys = 'globex', plan = 'max' }}
         [limits.monthly]
         key = 'tenant'
         algorithm = 'fixed-window'
         rate = '10/month'
         plans.max = 'unlimited'
         {fields}\n"
    )
}

/// Answers with the request's `X-Status` and `X-Cost`.
fn obliging() -> Upstream {
    Upstream::answering(|request| {
        let cost = request.header("x-cost").map(|cost| format!("X-Cost: {cost}\r\n"));
        let status = request.header("x-status").unwrap_or("200");
        format!("HTTP/1.1 {status} So\r\n{}Content-Length: 0\r\n\r\n", cost.unwrap_or_default())
    })
}
