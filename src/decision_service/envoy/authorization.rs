//! `Authorization/Check`, which Envoy's `ext_authz` filter calls.

use bytes::Bytes;
use http::{HeaderName, HeaderValue};

use super::grpc;
use super::messages::{
    CheckRequest, CheckResponse, Code, DeniedResponse, Entry, HeaderOption, OkResponse,
};
use crate::decision_service::parsed::wrong_wiring;
use crate::decision_service::{Answer, Parsed, Question, Reply, ReplyFormat};
use crate::identity::parse_node;
use crate::limiter::Problem;

const OVERWRITE_IF_EXISTS_OR_ADD: i32 = 2;
/// The proxy's 100, and room for those that Envoy adds.
const MAX_HEADERS: usize = 128;

pub fn read(request: CheckRequest) -> Parsed {
    Parsed::Question(ReplyFormat::EnvoyCheck, describe(request))
}

fn describe(request: CheckRequest) -> Result<Question, Problem<'static>> {
    let context = request.attributes.unwrap_or_default();
    let Some(http) = context.request.and_then(|request| request.http) else {
        return Err(wrong_wiring("Use the ext_authz HTTP filter, and not the network filter."));
    };
    let mut question = Question::new(&http.method, &http.host, &http.path)?;
    let source = context.source.and_then(|source| source.address?.socket_address);
    question.peer = source.and_then(|source| parse_node(str::from_utf8(&source.address).ok()?));
    question.attributes = context.context_extensions.iter().map(Entry::text).collect();

    let headers = http.header_map.map_or(http.headers, |map| map.headers);
    if headers.len() > MAX_HEADERS {
        return Err(Problem::HEAD_TOO_LARGE);
    }
    for Entry { key, value, raw_value } in
        headers.into_iter().filter(|header| !header.key.starts_with(b":"))
    {
        let value =
            HeaderValue::from_maybe_shared(if raw_value.is_empty() { value } else { raw_value });
        let (name, value) = HeaderName::from_bytes(&key)
            .ok()
            .zip(value.ok())
            .ok_or(Problem::bad_request("A header is not valid."))?;
        question.headers.append(name, value);
    }
    Ok(question)
}

pub fn write(answer: Answer<'_>) -> Reply {
    let set = |header: (&HeaderName, &HeaderValue)| HeaderOption {
        header: Some(Entry::header(header)),
        append_action: OVERWRITE_IF_EXISTS_OR_ADD,
    };
    let for_client = answer.response.headers().iter().map(set).collect();
    let mut response = CheckResponse { status: Some(Code::default()), ..CheckResponse::default() };
    if answer.is_pass {
        let mut ok = OkResponse { response_headers_to_add: for_client, ..OkResponse::default() };
        for (name, value) in answer.identity_headers() {
            if value.is_empty() {
                ok.headers_to_remove.push(Bytes::copy_from_slice(name.as_ref()));
            } else {
                ok.headers.push(set((&name, &value)));
            }
        }
        response.ok_response = Some(ok);
    } else {
        response.status = Some(Code { code: crate::grpc::Code::PermissionDenied as i32 });
        response.denied_response = Some(DeniedResponse {
            status: Some(Code { code: answer.response.status().as_u16().into() }),
            headers: for_client,
            body: answer.response.into_body(),
        });
    }
    grpc::encode(&response)
}
