//! `[identity.jwt]`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use memchr::memmem;
use rustls::pki_types::alg_id;
use rustls::pki_types::pem::{PemObject, SectionKind};
use schemars::JsonSchema;
use serde::Deserialize;

use super::http_client::http_client;
use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{
    Endpoint, OneOrMany, Parse, Parsed, listed, refuse_bare_variable, word,
};
use crate::identity::{ClaimNames, Jwks, Jwt, Keys, VerifyingKey};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct JwtSection {
    /// Where the issuer publishes its keys. Or give `secret`, or `public_key_file`.
    jwks_url: Option<Parsed<Endpoint>>,
    /// A secret shared with the issuer, of 32 bytes or more.
    secret: Option<String>,
    /// A PEM public key: RSA, P-256, P-384 or Ed25519.
    public_key_file: Option<PathBuf>,
    /// PEM authorities that vouch for `jwks_url`.
    ca_file: Option<PathBuf>,
    /// Default: the usual one for the key.
    algorithm: Option<Parsed<Algorithm>>,
    /// If given, `iss` must be one of these.
    issuer: Option<OneOrMany<String>>,
    /// If given, `aud` must include one of these.
    audience: Option<OneOrMany<String>>,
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
    /// The claim that has the billing day.
    billing_day: Option<String>,
}

impl JwtSection {
    pub fn build(self, at: &KeyPath<'_>, warnings: &mut Vec<String>) -> Result<Jwt, Error> {
        let keys = self.keys(at, warnings)?;
        let claims = match self.claims {
            None => {
                ClaimNames { user: Some("sub".into()), tenant: None, plan: None, billing_day: None }
            }
            Some(ClaimsSection { user: None, tenant: None, .. }) => {
                let message = "`claims` names neither a `user` nor a `tenant`";
                return Err(at.key("claims").error(message));
            }
            Some(ClaimsSection { user, tenant, plan, billing_day }) => {
                ClaimNames { tenant, user, plan, billing_day }
            }
        };
        let issuers = listed(at, "issuer", self.issuer)?;
        let audiences = listed(at, "audience", self.audience)?;
        Ok(Jwt::new(keys, claims, &issuers, &audiences))
    }

    fn keys(&self, at: &KeyPath<'_>, warnings: &mut Vec<String>) -> Result<Keys, Error> {
        if self.ca_file.is_some() && self.jwks_url.is_none() {
            return Err(at.key("ca_file").error("`ca_file` means nothing without `jwks_url`"));
        }
        let chosen = self.algorithm.map(|Parsed(algorithm)| algorithm);
        let misfit = |field| {
            at.key("algorithm").error(format!("this `algorithm` does not go with `{field}`"))
        };
        let fixed = |usual: VerifyingKey, field| {
            let algorithm = chosen.unwrap_or(usual.algorithm);
            // Each curve has one algorithm.
            let is_bound = usual.algorithm.family() == AlgorithmFamily::Ec;
            if algorithm.family() != usual.algorithm.family()
                || (is_bound && algorithm != usual.algorithm)
            {
                return Err(misfit(field));
            }
            Ok(Keys::Fixed(VerifyingKey { algorithm, ..usual }))
        };

        match (&self.jwks_url, &self.secret, &self.public_key_file) {
            (Some(Parsed(Endpoint(url))), None, None) => {
                if chosen.is_some_and(|algorithm| algorithm.family() == AlgorithmFamily::Hmac) {
                    return Err(misfit("jwks_url"));
                }
                let http_client = http_client(at, url, self.ca_file.as_deref())?;
                Ok(Keys::Published(Arc::new(Jwks::new(url.clone(), http_client, chosen))))
            }
            (None, Some(secret), None) => {
                refuse_bare_variable(secret)
                    .map_err(|why| at.key("secret").error(why.replace('\n', "; ")))?;
                if secret.len() < 32 {
                    let warning = "the JWT secret is shorter than 32 bytes, and could be guessed";
                    warnings.push(warning.into());
                }
                let key = DecodingKey::from_secret(secret.as_bytes())
                    .map_err(|_| at.key("secret").error("the secret is empty"))?;
                fixed(VerifyingKey { key, algorithm: Algorithm::HS256 }, "secret")
            }
            (None, None, Some(path)) => {
                fixed(public_key(&at.key("public_key_file"), path)?, "public_key_file")
            }
            _ => Err(at.error(
                "[identity.jwt] needs exactly one of `jwks_url`, `secret` and `public_key_file`",
            )),
        }
    }
}

/// The key, with the algorithm that is usual for it.
fn public_key(at: &KeyPath<'_>, path: &Path) -> Result<VerifyingKey, Error> {
    let unusable = || {
        at.error(
            "this file has no public key for RSA of 2048 bits or more, P-256, P-384 or Ed25519",
        )
        .help("make one from the private key with `openssl pkey -pubout`")
    };

    let pem = at.read(path)?;
    if String::from_utf8_lossy(&pem).contains("PRIVATE KEY") {
        return Err(unusable());
    }
    let (key, algorithm) = if let Ok(key) = DecodingKey::from_rsa_pem(&pem) {
        let is_long = key.try_get_as_bytes().is_ok_and(|der| der.len() > 2048 / 8);
        (key, is_long.then_some(Algorithm::RS256))
    } else if let Ok(key) = DecodingKey::from_ec_pem(&pem) {
        (key, algorithm_of_curve(&pem))
    } else {
        (DecodingKey::from_ed_pem(&pem).map_err(|_| unusable())?, Some(Algorithm::EdDSA))
    };
    Ok(VerifyingKey { key, algorithm: algorithm.ok_or_else(unusable)? })
}

/// jsonwebtoken takes a key on any curve, and then finds every signature bad.
fn algorithm_of_curve(pem: &[u8]) -> Option<Algorithm> {
    let (_, der) = <(SectionKind, Vec<u8>)>::from_pem_slice(pem).ok()?;
    let curves = [(alg_id::ECDSA_P256, Algorithm::ES256), (alg_id::ECDSA_P384, Algorithm::ES384)];
    let mut named = curves.into_iter().filter(|(id, _)| memmem::find(&der, id).is_some());
    named.next().map(|(_, algorithm)| algorithm)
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
