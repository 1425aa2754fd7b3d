//! A request that is described rather than sent, for `explain` and `test`.

use std::net::IpAddr;

use http::header::HOST;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, Method, Uri};

use crate::body::BodyError;
use crate::identity::{Claims, IdentityResult};
use crate::policy::{ReadBody, Request};
use crate::proxy::{self, RuntimeConfig};

pub struct OfflineRequest {
    pub method: Method,
    /// A whole URL, or just a path.
    pub url: Uri,
    pub headers: HeaderMap,
    pub peer: IpAddr,
    /// The tenant, the user and the plan, which are taken as verified.
    pub names: [Option<String>; 3],
}

impl OfflineRequest {
    /// Does what the proxy does before it looks at the limits.
    pub async fn receive(self, rules: &RuntimeConfig) -> anyhow::Result<(Parts, IdentityResult)> {
        let Self { method, url, headers, peer, names } = self;
        let (mut head, ()) =
            http::Request::builder().method(method).uri(&url).body(())?.into_parts();
        head.headers = headers;
        // As with curl, a Host header beats the URL.
        let host = url.authority().map_or("localhost", Authority::as_str);
        head.headers.entry(HOST).or_insert(host.parse()?);
        if url.scheme().is_some() {
            let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
            head.uri = format!("{}{query}", url.path()).parse()?;
        }
        let peer = peer.to_canonical();
        proxy::accept_offline(&mut head, peer, rules).map_err(anyhow::Error::msg)?;

        let (identity, headers) = (&rules.limiter.identity, &head.headers);
        let [tenant, user, plan] = names.map(|name| name.map(Into::into));
        let stated = Some(Claims { tenant, user, plan, billing_day: None });
        let claims = stated
            .filter(|stated| *stated != Claims::default())
            .or_else(|| identity.named_by(peer, headers));
        let mut identified = identity.caller_at(identity.proxies.client(peer, headers), claims);
        identity.verify_credentials(&mut identified, headers, &rules.limiter.policy).await;
        Ok((head, identified))
    }
}

/// What the limits read of a body, if any reads it.
pub fn read_body(
    rules: &RuntimeConfig,
    request: &Request<'_>,
    identity: &IdentityResult,
    sent: &[u8],
) -> Option<Result<ReadBody, BodyError>> {
    let (reader, most) = (rules.limiter.body_reader(request, identity)?, rules.bodies.each);
    Some(if sent.len() > most { Err(BodyError::TooLarge(most)) } else { reader.read(sent) })
}
