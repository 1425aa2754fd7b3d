//! `RateLimitService/ShouldRateLimit`. All entries of all descriptors describe one request.

use bytes::Bytes;

use super::grpc;
use super::messages::{
    DescriptorStatus, Entry, RateLimit, RateLimitRequest, RateLimitResponse, Seconds,
};
use crate::algorithm::seconds_up;
use crate::clock;
use crate::decision_service::parsed::wrong_wiring;
use crate::decision_service::{Answer, Parsed, Question, Reply, ReplyFormat};
use crate::identity::{Claims, parse_node};
use crate::limiter::{ChargeMode, CheckOptions, Problem, RateLimitInfo};

const OK: i32 = 1;
const OVER_LIMIT: i32 = 2;
/// Bounds the answer, which has a status for each.
const MAX_DESCRIPTORS: usize = 100;

/// The entries that set a field of the question. One that is not set is empty.
#[derive(Default)]
struct Fields {
    ip: String,
    method: String,
    host: String,
    path: String,
    api_key: String,
    tenant: String,
    user: String,
    plan: String,
    cost: String,
    mode: String,
}

impl Fields {
    fn named(&mut self, key: &str) -> Option<&mut String> {
        Some(match key {
            "remote_address" | "tidegate.ip" => &mut self.ip,
            "tidegate.method" => &mut self.method,
            "tidegate.host" => &mut self.host,
            "tidegate.path" => &mut self.path,
            "tidegate.api_key" => &mut self.api_key,
            "tidegate.tenant" => &mut self.tenant,
            "tidegate.user" => &mut self.user,
            "tidegate.plan" => &mut self.plan,
            "tidegate.cost" => &mut self.cost,
            "tidegate.mode" => &mut self.mode,
            _ => return None,
        })
    }
}

pub fn read(request: &RateLimitRequest) -> Parsed {
    let descriptors = request.descriptors.len().min(MAX_DESCRIPTORS);
    Parsed::Question(ReplyFormat::EnvoyRateLimit { descriptors }, describe(request))
}

fn describe(request: &RateLimitRequest) -> Result<Question, Problem<'static>> {
    let descriptors = &request.descriptors;
    if descriptors
        .iter()
        .any(|descriptor| descriptor.is_negative_hits || descriptor.limit.is_some())
    {
        return Err(wrong_wiring(
            "A descriptor may have neither is_negative_hits nor a limit of its own.",
        ));
    }

    let mut fields = Fields::default();
    let mut attributes = vec![("domain".into(), String::from_utf8_lossy(&request.domain).into())];
    for (key, value) in
        descriptors.iter().flat_map(|descriptor| &descriptor.entries).map(Entry::text)
    {
        match fields.named(&key) {
            Some(field) if field.is_empty() => field.clone_from(&value),
            Some(field) if *field != value && !value.is_empty() => {
                return Err(Problem::bad_request("The request has conflicting values."));
            }
            None if key.starts_with("tidegate.") => {
                return Err(wrong_wiring(
                    "An entry's key starts with `tidegate.`, but names no field.",
                ));
            }
            _ => {}
        }
        if !key.starts_with("tidegate.") {
            attributes.push((key, value));
        }
    }

    let Fields { ip, method, host, path, api_key, tenant, user, plan, cost, mode } = fields;
    let [ip, api_key, tenant, user, plan, cost] =
        [ip, api_key, tenant, user, plan, cost].map(|text| (!text.is_empty()).then_some(text));
    let peer =
        ip.map(|ip| parse_node(&ip).ok_or(Problem::bad_request("The address is not valid.")));
    let cost = cost
        .map(|cost| cost.parse().or(Err(Problem::bad_request("The cost is not a whole number."))));
    let [tenant, user, plan] = [tenant, user, plan].map(|name| name.map(Into::into));
    Ok(Question {
        peer: peer.transpose()?,
        claims: Some(Claims { tenant, user, plan, billing_day: None }),
        api_key,
        attributes,
        options: options(request, cost.transpose()?, &mode)?,
        ..Question::new(method.as_bytes(), host.as_bytes(), path.as_bytes())?
    })
}

fn options(
    request: &RateLimitRequest,
    stated: Option<u64>,
    mode: &str,
) -> Result<CheckOptions, Problem<'static>> {
    let mode = match mode {
        "" | "charge" => ChargeMode::Charge,
        "peek" => ChargeMode::Peek,
        "record" => ChargeMode::Record,
        _ => return Err(wrong_wiring("tidegate.mode must be charge, peek or record.")),
    };
    let addends =
        request.descriptors.iter().filter_map(|descriptor| descriptor.hits_addend.as_ref());
    let own = (request.hits_addend > 0).then_some(request.hits_addend.into());
    let cost = addends.map(|addend| addend.value).chain(own).chain(stated).max();
    // This is Envoy's way to ask whether anything is left. A free request would always pass.
    if cost == Some(0) && stated.is_none() && mode != ChargeMode::Record {
        return Ok(CheckOptions { mode: ChargeMode::Peek, ..CheckOptions::default() });
    }
    Ok(CheckOptions { cost, mode, deadline: None })
}

pub fn write(answer: Answer<'_>, descriptors: usize) -> Reply {
    let code = if answer.is_pass { OK } else { OVER_LIMIT };
    let status = |_| DescriptorStatus { code, ..answer.info.map(status).unwrap_or_default() };
    grpc::encode(&RateLimitResponse {
        overall_code: code,
        statuses: (0..descriptors).map(status).collect(),
        response_headers_to_add: answer.response.headers().iter().map(Entry::header).collect(),
        raw_body: answer.response.into_body(),
    })
}

/// Envoy has few units and counts in 32 bits. A rate that does not fit is left to the headers.
fn status(RateLimitInfo { limit, quota, status }: RateLimitInfo<'_>) -> DescriptorStatus {
    let rate = quota.rate();
    let unit = match rate.period_micros() as f64 / 1e6 {
        _ if rate.is_monthly() => Some(5),
        1.0 => Some(1),
        60.0 => Some(2),
        3_600.0 => Some(3),
        86_400.0 => Some(4),
        604_800.0 => Some(7),
        _ => None,
    };
    let current_limit = unit.zip(rate.count().try_into().ok()).map(|(unit, requests_per_unit)| {
        RateLimit { requests_per_unit, unit, name: Bytes::copy_from_slice(limit.name().as_bytes()) }
    });
    DescriptorStatus {
        code: OK,
        current_limit,
        limit_remaining: status.remaining.try_into().unwrap_or(u32::MAX),
        duration_until_reset: Some(Seconds {
            seconds: seconds_up(status.reset.since(clock::now())) as i64,
        }),
    }
}
