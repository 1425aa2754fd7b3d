//! Logs with a JSON object on each line: nginx's, with its variables' names, and our own.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;

use super::entry::{Entry, Fields, LogFormat, given};
use super::scalar::Scalar;
use super::time::{self, TimeParser};
use crate::algorithm::BillingDay;
use crate::llm::ModelCall;
use crate::policy::{ApiKeyId, Caller};
use crate::telemetry::LoggedCall;

macro_rules! line {
    ($($(#[$attribute:meta])* $name:ident)*) => {
        #[derive(Default, Deserialize)]
        #[serde(default, bound = "'de: 'a")]
        struct Line<'a> {
            $($(#[$attribute])* $name: Scalar<'a>,)*
            stated_costs: BTreeMap<String, u64>,
            llm: Option<LoggedCall>,
        }
    };
}

// A line can have several names for one thing, which serde's aliases would not allow.
line! {
    msec time_iso8601 time_local time timestamp #[serde(rename = "@timestamp")] at_timestamp
    remote_addr client_ip client
    request request_method method request_uri uri path url args query_string
    host http_host server_name
    status request_time remote_user
    http_x_forwarded_for x_forwarded_for http_user_agent user_agent http_referer http_referrer referer
    verdict limit duration_ms api_key user tenant plan billing_day
}

fn first<'a>(choices: &[&'a Scalar<'_>]) -> Option<&'a str> {
    let present = || choices.iter().filter_map(|choice| choice.0.as_deref());
    present().find(|text| given(Some(text)).is_some()).or_else(|| present().next())
}

pub fn parse(text: &str, times: &mut TimeParser) -> Option<Entry> {
    let line: Line<'_> = serde_json::from_str(text).ok()?;
    let stamps = [
        &line.msec,
        &line.time_iso8601,
        &line.time_local,
        &line.time,
        &line.timestamp,
        &line.at_timestamp,
    ];
    let time = stamps.iter().find_map(|stamp| times.parse(stamp.0.as_deref()?))?;
    let fields = Fields {
        client: first(&[&line.remote_addr, &line.client_ip, &line.client])?,
        host: first(&[&line.host, &line.http_host, &line.server_name]),
        status: first(&[&line.status]).unwrap_or_default(),
        user: first(&[&line.remote_user]),
        forwarded_for: first(&[&line.http_x_forwarded_for, &line.x_forwarded_for]),
        user_agent: first(&[&line.http_user_agent, &line.user_agent]),
        referer: first(&[&line.http_referer, &line.http_referrer, &line.referer]),
        duration: first(&[&line.request_time]).and_then(time::seconds),
        ..Fields::default()
    };

    // Some formats put only the target in `request`.
    let request = given(first(&[&line.request]));
    let method = given(first(&[&line.request_method, &line.method]));
    if let Some(request) = request.filter(|request| request.contains(' ') || method.is_none()) {
        return fields.with_request(request)?.into_entry(time);
    }

    let path = given(first(&[&line.request_uri, &line.uri, &line.path, &line.url, &line.request]))?;
    let query = given(first(&[&line.args, &line.query_string])).filter(|_| !path.contains('?'));
    let target: Cow<'_, str> = query.map_or(path.into(), |query| format!("{path}?{query}").into());
    let entry = Fields { method: method?, target: &target, ..fields }.into_entry(time)?;
    Some(match line.verdict.0.as_deref() {
        Some(verdict) => our_own(entry, verdict, &line),
        None => entry,
    })
}

fn our_own(mut entry: Entry, verdict: &str, line: &Line<'_>) -> Entry {
    let name = |field: &Scalar<'_>| field.0.as_deref().map(Into::into);
    let api_key = line.api_key.0.as_deref().map(|digest| ApiKeyId::of(digest.as_bytes()));
    let names = Caller {
        ip: entry.peer,
        api_key,
        user: name(&line.user),
        tenant: name(&line.tenant),
        plan: name(&line.plan),
        billing_day: line.billing_day.0.as_deref().and_then(BillingDay::parse),
    };
    entry.names = (names != Caller::anonymous(entry.peer)).then(|| Box::new(names));
    entry.origin = LogFormat::Tidegate {
        decided: verdict != "undecided",
        blocked: verdict == "denied" && line.limit.0.is_none(),
    };
    // A refusal's status and duration say nothing of what the upstream would have done.
    let forwarded = ["allowed", "delayed"].contains(&verdict);
    entry.status = entry.status.filter(|_| forwarded);
    let millis = line.duration_ms.0.as_deref().filter(|_| forwarded);
    entry.duration = millis.and_then(time::seconds).map(|span| span / 1000);
    entry.stated_costs = line.stated_costs.clone().into_iter().collect();
    entry.call = line.llm.clone().map(|LoggedCall { model, tokens, .. }| {
        Box::new(ModelCall { model, estimate: tokens, ..ModelCall::default() })
    });
    entry
}
