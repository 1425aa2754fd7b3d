//! The `json` protocol, for application code. `openapi.json` describes it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::parsed::wrong_wiring;
use super::{Answer, Parsed, Question, Reply, ReplyFormat, Unreadable};
use crate::algorithm::seconds_up;
use crate::clock;
use crate::identity::Claims;
use crate::limiter::{ChargeMode, CheckOptions, Limiter, Problem};
use crate::policy::Limit;

const OPENAPI: &str = include_str!("openapi.json");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonQuestion {
    ip: Option<IpAddr>,
    method: Option<String>,
    host: Option<String>,
    path: Option<String>,
    api_key: Option<String>,
    tenant: Option<String>,
    user: Option<String>,
    plan: Option<String>,
    attributes: Option<BTreeMap<String, String>>,
    cost: Option<u64>,
    mode: Option<ChargeMode>,
}

#[derive(Serialize)]
struct JsonAnswer<'a> {
    allowed: bool,
    status: u16,
    limit: Option<&'a str>,
    capacity: Option<u64>,
    remaining: Option<u64>,
    reset_after: Option<u64>,
    retry_after: Option<u64>,
    headers: BTreeMap<&'a str, &'a str>,
}

pub fn read(head: &Parts, body: Result<Bytes, Unreadable>, limiter: &Limiter) -> Parsed {
    let body = match (&head.method, head.uri.path(), body) {
        (&Method::GET, "/v1/openapi.json", _) => {
            return Parsed::Immediate(StatusCode::OK, json(Bytes::from_static(OPENAPI.as_bytes())));
        }
        (&Method::POST, "/v1/check", Ok(body)) => body,
        (&Method::POST, "/v1/check", Err(why)) => return Parsed::error(limiter, &why.problem()),
        _ if head.headers.contains_key("x-forwarded-uri") => {
            let fix = "This listener's protocol is json. A gateway needs nginx or forward-auth.";
            return Parsed::error(limiter, &wrong_wiring(fix));
        }
        _ => {
            let problem =
                Problem::new(StatusCode::NOT_FOUND, "not_found", "Ask with POST /v1/check.");
            return Parsed::error(limiter, &problem);
        }
    };
    // serde would also take an array for a struct.
    if !body.trim_ascii_start().starts_with(b"{") {
        return malformed(limiter, "it is not a JSON object");
    }
    match serde_json::from_slice::<JsonQuestion>(&body) {
        Ok(question) => Parsed::Question(ReplyFormat::Json, question.into_question()),
        Err(error) => malformed(limiter, &error.to_string()),
    }
}

fn malformed(limiter: &Limiter, cause: &str) -> Parsed {
    let sentence = format!("The question is not valid: {cause}.").into();
    Parsed::error(limiter, &Problem { sentence, ..Problem::bad_request("") })
}

impl JsonQuestion {
    fn into_question(self) -> Result<Question, Problem<'static>> {
        let [method, host, path] =
            [self.method, self.host, self.path].map(Option::unwrap_or_default);
        let [api_key, tenant, user, plan] = [self.api_key, self.tenant, self.user, self.plan]
            .map(|name| name.filter(|name| !name.is_empty()));
        let [tenant, user, plan] = [tenant, user, plan].map(|name| name.map(Into::into));
        Ok(Question {
            peer: self.ip.map(|ip| ip.to_canonical()),
            claims: Some(Claims { tenant, user, plan, billing_day: None }),
            api_key,
            attributes: self.attributes.into_iter().flatten().collect(),
            options: CheckOptions {
                cost: self.cost,
                mode: self.mode.unwrap_or_default(),
                deadline: None,
            },
            ..Question::new(method.as_bytes(), host.as_bytes(), path.as_bytes())?
        })
    }
}

pub fn write(answer: &Answer<'_>) -> Reply {
    // The application writes a body of its own.
    let headers = answer.response.headers().iter().filter(|(name, _)| *name != CONTENT_TYPE);
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = JsonAnswer {
        allowed: answer.is_pass,
        status: answer.response.status().as_u16(),
        limit: answer.limit.map(Limit::name),
        capacity: answer.info.map(|info| info.quota.burst()),
        remaining: answer.info.map(|info| info.status.remaining),
        reset_after: answer.info.map(|info| seconds_up(info.status.reset.since(clock::now()))),
        retry_after: answer.retry_after,
        headers: headers.collect(),
    };
    json(serde_json::to_vec(&body).unwrap_or_default().into())
}

fn json(body: Bytes) -> Reply {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.into()
}
