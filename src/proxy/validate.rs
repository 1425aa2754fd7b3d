//! Checks a message's head, and removes what concerns only the connection that it came on.

use std::net::IpAddr;

use http::header::{
    CONNECTION, CONTENT_LENGTH, COOKIE, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version, request, response};
use hyper::upgrade::OnUpgrade;
use smallvec::SmallVec;

use super::head::{has_token, is_hop_by_hop, target, tokens};
use super::{MAX_HEAD_BYTES, RuntimeConfig, forwarded_headers};
use crate::identity::IdentityResolver;
use crate::limiter::{Problem, check_path, is_valid_host};
use crate::proxy::problems;

/// Leaves `head` with at most one valid `Host`, a target in origin form, one way to tell where
/// its body ends, no hop-by-hop fields, and no claims that `peer` may not make. Returns the client's
/// end of a WebSocket, if it asks for one.
pub fn accept_request(
    head: &mut request::Parts,
    has_body: bool,
    peer: IpAddr,
    rules: &RuntimeConfig,
) -> Result<Option<OnUpgrade>, Problem<'static>> {
    if head.method == Method::CONNECT {
        return Err(problems::unsupported("CONNECT is not supported."));
    }
    check_path(head.uri.path())?;
    // hyper's own bound is on its buffer, which can grow to about twice what it is told.
    if size(head) > MAX_HEAD_BYTES {
        return Err(Problem::HEAD_TOO_LARGE);
    }
    accept_host(head)?;
    if head.version == Version::HTTP_2 {
        accept_http2(&mut head.headers, has_body)?;
    }
    let websocket = accept_hop(head, has_body, &rules.limiter.identity)?;
    rules.routes.fill_in_host(head);
    forwarded_headers::strip_claims(&mut head.headers, peer, &rules.limiter.identity);
    Ok(websocket)
}

/// Of the target and the fields, as HTTP/1 writes them.
fn size(head: &request::Parts) -> usize {
    let line = |(name, value): (&HeaderName, &HeaderValue)| name.as_str().len() + value.len() + 4;
    target(head).len() + head.headers.iter().map(line).sum::<usize>()
}

/// After any upgrade but to WebSocket, such as to h2c, requests would pass unlimited.
fn accept_hop(
    head: &mut request::Parts,
    has_body: bool,
    identity: &IdentityResolver,
) -> Result<Option<OnUpgrade>, Problem<'static>> {
    // One pass over a few names is cheaper than a look-up for each that might be there.
    if !head.headers.keys().any(is_hop_by_hop) {
        return Ok(None);
    }
    let websocket = head.extensions.remove::<OnUpgrade>().filter(|_| {
        head.method == Method::GET
            && !has_body
            && has_token(&head.headers, &CONNECTION, "upgrade")
            && has_token(&head.headers, &UPGRADE, "websocket")
    });
    let wants_trailers = has_token(&head.headers, &TE, "trailers");
    strip_hop_by_hop(&mut head.headers, identity)?;
    if wants_trailers {
        head.headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if websocket.is_some() {
        head.headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
    Ok(websocket)
}

/// For a response in HTTP/2, whose decoder has refused the other hop-by-hop fields.
pub fn accept_response(head: &mut response::Parts) {
    // The upstream's version says nothing about what we can speak with the client.
    head.version = Version::HTTP_11;
    for name in [TE, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION] {
        head.headers.remove(name);
    }
}

/// Does to a request without a body all that is done before its limits are looked at.
pub fn accept_offline(
    head: &mut request::Parts,
    peer: IpAddr,
    rules: &RuntimeConfig,
) -> Result<(), String> {
    accept_request(head, false, peer, rules).map(drop).map_err(|problem| problem.detail().into())
}

/// RFC 9112, section 3.2.
fn accept_host(head: &mut request::Parts) -> Result<(), Problem<'static>> {
    const INVALID: Problem<'static> = Problem::bad_request("The request needs one valid Host.");
    const BAD_TARGET: Problem<'static> = Problem::bad_request("The request target is not valid.");
    let mut hosts = head.headers.get_all(HOST).into_iter();
    match (hosts.next(), hosts.next()) {
        (Some(host), None) if is_valid_host(host.as_bytes()) => {}
        (None, _) if head.version == Version::HTTP_10 => {}
        (None, _) if head.version == Version::HTTP_2 && head.uri.authority().is_some() => {}
        _ => return Err(INVALID),
    }
    if let Some(authority) = head.uri.authority() {
        if head.uri.scheme().is_none() || !is_valid_host(authority.as_str().as_bytes()) {
            return Err(BAD_TARGET);
        }
        let host = HeaderValue::from_str(authority.as_str()).or(Err(INVALID))?;
        let other = head.headers.insert(HOST, host).filter(|other| other != authority.as_str());
        // RFC 9113, section 8.3.1.
        if other.is_some() && head.version == Version::HTTP_2 {
            return Err(INVALID);
        }
        head.uri = origin_form(&head.uri).ok_or(BAD_TARGET)?;
    }
    match target(head) {
        "*" if head.method == Method::OPTIONS => Ok(()),
        target if target.starts_with('/') => Ok(()),
        _ => Err(BAD_TARGET),
    }
}

fn origin_form(uri: &Uri) -> Option<Uri> {
    match uri.path_and_query()? {
        rootless if rootless.as_str().starts_with('?') => {
            format!("/{}", rootless.as_str()).parse().ok()
        }
        target => Some(target.clone().into()),
    }
}

/// HTTP/2 allows things that would be read differently once they are written as HTTP/1.
fn accept_http2(headers: &mut HeaderMap, has_body: bool) -> Result<(), Problem<'static>> {
    let mut lengths = headers.get_all(CONTENT_LENGTH).into_iter().map(HeaderValue::as_bytes);
    match (lengths.next(), lengths.next()) {
        (None | Some(b"0"), None) => {}
        (Some(length), None) if has_body && length.iter().all(u8::is_ascii_digit) => {}
        _ => return Err(Problem::bad_request("The Content-Length is not valid.")),
    }
    let crumbs: Vec<_> = headers.get_all(COOKIE).into_iter().map(HeaderValue::as_bytes).collect();
    if crumbs.len() > 1
        && let Ok(cookie) = HeaderValue::try_from(crumbs.join(&b"; "[..]))
    {
        headers.insert(COOKIE, cookie);
    }
    Ok(())
}

fn strip_hop_by_hop(
    headers: &mut HeaderMap,
    identity: &IdentityResolver,
) -> Result<(), Problem<'static>> {
    let mut unwanted: SmallVec<[HeaderName; 4]> =
        headers.keys().filter(|name| is_hop_by_hop(name)).cloned().collect();
    if unwanted.contains(&TRANSFER_ENCODING) {
        let mut codings = tokens(headers, &TRANSFER_ENCODING);
        match (codings.next(), codings.next()) {
            (Some(coding), None) if coding.eq_ignore_ascii_case(b"chunked") => {}
            // hyper undoes `chunked` alone, so any other coding would be passed on unlabelled.
            _ => return Err(problems::unsupported("The only transfer coding is chunked.")),
        }
        unwanted.push(CONTENT_LENGTH);
    }
    if unwanted.contains(&CONNECTION) {
        let named = tokens(headers, &CONNECTION)
            .filter(|token| !token.eq_ignore_ascii_case(b"keep-alive"))
            .filter_map(|token| HeaderName::from_bytes(token).ok());
        // A proxy may pass on its client's `Connection`, which must not erase what the proxy says.
        unwanted.extend(named.filter(|name| name != HOST && !identity.is_proxy_only_header(name)));
    }
    for name in unwanted {
        headers.remove(name);
    }
    Ok(())
}
