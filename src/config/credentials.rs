//! `[identity.jwt]` and `[identity.lookup]`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, Uri};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use rustls::RootCertStore;
use schemars::JsonSchema;
use serde::Deserialize;

use super::matcher::listed;
use super::source::Place;
use super::value::{List, Parse, Text, word};
use super::{Error, tls};
use crate::fetch::Fetcher;
use crate::identity::{ClaimNames, Jwks, Jwt, Keys, Lookup, VerifyingKey};

/// The longest that a request waits to learn who sent it.
const FETCH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct JwtSection {
    /// Where the issuer publishes its keys. Or give `secret`, or `public_key_file`.
    jwks_url: Option<Text<Endpoint>>,
    /// A secret shared with the issuer, of 32 bytes or more.
    secret: Option<String>,
    /// A PEM public key: RSA, P-256, P-384 or Ed25519.
    public_key_file: Option<PathBuf>,
    /// PEM authorities that vouch for `jwks_url`.
    ca_file: Option<PathBuf>,
    /// Default: the usual one for the key.
    algorithm: Option<Text<Algorithm>>,
    /// If given, `iss` must be one of these.
    issuer: Option<List<String>>,
    /// If given, `aud` must include one of these.
    audience: Option<List<String>>,
    /// Default: user = "sub".
    claims: Option<ClaimsSection>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as `{ user = \"sub\" }`")]
struct ClaimsSection {
    /// The claim that names the user. `a.b` reaches into an object.
    user: Option<String>,
    /// The claim that names the tenant.
    tenant: Option<String>,
    /// The claim that names the plan.
    plan: Option<String>,
}

impl JwtSection {
    pub fn build(self, at: &Place<'_>, warnings: &mut Vec<String>) -> Result<Jwt, Error> {
        let algorithm = self.algorithm.map(|Text(algorithm)| algorithm);
        let misfit = |field| {
            at.key("algorithm").error(format!("this `algorithm` does not go with `{field}`"))
        };
        let fixed = |(key, usual): (DecodingKey, Algorithm), field| match algorithm.unwrap_or(usual)
        {
            algorithm if algorithm.family() == usual.family() => {
                Ok(Keys::Fixed(VerifyingKey { key, algorithm }))
            }
            _ => Err(misfit(field)),
        };
        let keys = match (self.jwks_url, self.secret, self.public_key_file) {
            (None, ..) if self.ca_file.is_some() => {
                return Err(at.key("ca_file").error("`ca_file` means nothing without `jwks_url`"));
            }
            (Some(_), None, None)
                if algorithm.is_some_and(|it| it.family() == AlgorithmFamily::Hmac) =>
            {
                return Err(misfit("jwks_url"));
            }
            (Some(Text(Endpoint(url))), None, None) => {
                let fetcher = fetcher(at, &url, self.ca_file.as_deref())?;
                Keys::Published(Arc::new(Jwks::new(url, fetcher, algorithm)))
            }
            (None, Some(secret), None) => {
                if secret.len() < 32 {
                    warnings.push(
                        "the JWT secret is shorter than 32 bytes, and could be guessed".into(),
                    );
                }
                let key = DecodingKey::from_secret(secret.as_bytes())
                    .map_err(|_| at.key("secret").error("the secret is empty"))?;
                fixed((key, Algorithm::HS256), "secret")?
            }
            (None, None, Some(path)) => {
                fixed(public_key(&at.key("public_key_file"), &path)?, "public_key_file")?
            }
            _ => return Err(at.error(
                "[identity.jwt] needs exactly one of `jwks_url`, `secret` and `public_key_file`",
            )),
        };
        let claims = match self.claims {
            None => ClaimNames { user: Some("sub".into()), tenant: None, plan: None },
            Some(ClaimsSection { user: None, tenant: None, .. }) => {
                return Err(at
                    .key("claims")
                    .error("`claims` names neither a `user` nor a `tenant`"));
            }
            Some(ClaimsSection { user, tenant, plan }) => ClaimNames { tenant, user, plan },
        };
        Ok(Jwt::new(
            keys,
            claims,
            &listed(at, "issuer", self.issuer)?,
            &listed(at, "audience", self.audience)?,
        ))
    }
}

/// The key, and the algorithm that is usual for it.
fn public_key(at: &Place<'_>, path: &Path) -> Result<(DecodingKey, Algorithm), Error> {
    /// The length of a point on P-384.
    const P384: usize = 97;
    let pem = at.read(path)?;
    let curve = |key: DecodingKey| {
        let large = key.try_get_as_bytes().is_ok_and(|point| point.len() == P384);
        (key, if large { Algorithm::ES384 } else { Algorithm::ES256 })
    };
    let key = (DecodingKey::from_rsa_pem(&pem).map(|key| (key, Algorithm::RS256)))
        .or_else(|_| DecodingKey::from_ec_pem(&pem).map(curve))
        .or_else(|_| DecodingKey::from_ed_pem(&pem).map(|key| (key, Algorithm::EdDSA)));
    let public = !String::from_utf8_lossy(&pem).contains("PRIVATE KEY");
    key.ok().filter(|_| public).ok_or_else(|| {
        at.error("this file has no RSA, P-256, P-384 or Ed25519 public key")
            .help("make one from the private key with `openssl pkey -pubout`")
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct LookupSection {
    /// Gets the key's header, and answers with its tenant, user and plan.
    url: Text<Endpoint>,
    /// How long an answer is kept. Default: 1min.
    cache: Option<Text<Duration>>,
    /// PEM authorities that vouch for `url`.
    ca_file: Option<PathBuf>,
}

impl LookupSection {
    pub fn build(self, at: &Place<'_>, header: HeaderName) -> Result<Arc<Lookup>, Error> {
        let Text(Endpoint(url)) = self.url;
        let fetcher = fetcher(at, &url, self.ca_file.as_deref())?;
        let fresh_for = self.cache.map_or(Duration::from_secs(60), |Text(span)| span);
        Ok(Arc::new(Lookup::new(url, header, fresh_for, fetcher)))
    }
}

fn fetcher(at: &Place<'_>, url: &Uri, ca_file: Option<&Path>) -> Result<Fetcher, Error> {
    let at = at.key("ca_file");
    let roots = match (url.scheme_str(), ca_file) {
        (Some("https"), _) => tls::roots(&at, ca_file)?,
        (_, None) => RootCertStore::empty(),
        (_, Some(_)) => return Err(at.error("`ca_file` means nothing without an https URL")),
    };
    Fetcher::new(roots, FETCH_TIMEOUT).map_err(|error| at.error(error.to_string()))
}

pub struct Endpoint(pub Uri);

impl Parse for Endpoint {
    const EXPECTED: &'static str = "an http or https URL, with no user name or password";

    fn parse(text: &str) -> Result<Self, String> {
        let usable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.authority().is_some_and(|it| !it.as_str().contains('@'))
        };
        text.parse().ok().filter(usable).map(Self).ok_or_else(Self::unexpected)
    }
}

impl Parse for Algorithm {
    const EXPECTED: &'static str = "a signature algorithm such as \"RS256\"";

    fn parse(text: &str) -> Result<Self, String> {
        use Algorithm::*;
        let all =
            [HS256, HS384, HS512, RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA];
        let names = all.map(|algorithm| format!("{algorithm:?}"));
        word(text, "algorithm", &names.iter().map(String::as_str).zip(all).collect::<Vec<_>>())
    }
}
