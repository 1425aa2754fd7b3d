//! JSON Web Tokens. The key decides the algorithm; a token that names another is rejected.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::alphabet::URL_SAFE;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use jsonwebtoken::Validation;
use jsonwebtoken::errors::ErrorKind;
use quick_cache::sync::Cache;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Claims, Jwks, Rejection, VerifyingKey, json_name};
use crate::algorithm::Timestamp;
use crate::clock;

const LEEWAY_SECONDS: u64 = 5;
/// Checking a signature costs as much as forwarding a request, so the result is kept a while.
const REMEMBERED_TOKENS: usize = 50_000;
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Keys {
    Fixed(VerifyingKey),
    Published(Arc<Jwks>),
}

/// The claims that hold each name. `a.b` reaches into an object, unless there is a claim `a.b`.
#[derive(Debug)]
pub struct ClaimNames {
    pub tenant: Option<String>,
    pub user: Option<String>,
    pub plan: Option<String>,
    pub billing_day: Option<String>,
}

#[derive(Debug)]
pub struct Jwt {
    keys: Keys,
    claims: ClaimNames,
    validation: Validation,
    audiences: Vec<String>,
    verified: Cache<[u8; 32], (Claims, Timestamp)>,
}

impl Jwt {
    /// An empty list of issuers or audiences is not checked.
    pub fn new(keys: Keys, claims: ClaimNames, issuers: &[String], audiences: &[String]) -> Self {
        let mut validation = Validation {
            leeway: LEEWAY_SECONDS,
            validate_nbf: true,
            validate_aud: false,
            ..Validation::default()
        };
        // The library lets a token without the claim pass, unless it is required.
        if !issuers.is_empty() {
            validation.set_issuer(issuers);
            validation.required_spec_claims.insert("iss".into());
        }
        Self {
            keys,
            claims,
            validation,
            audiences: audiences.into(),
            verified: Cache::new(REMEMBERED_TOKENS),
        }
    }

    pub(super) fn jwks(&self) -> Option<&Jwks> {
        if let Keys::Published(jwks) = &self.keys { Some(jwks) } else { None }
    }

    pub fn claims(&self) -> &ClaimNames {
        &self.claims
    }

    pub(super) fn inherit(&self, old: &Self) {
        if let (Keys::Published(new), Keys::Published(old)) = (&self.keys, &old.keys) {
            new.inherit(old);
        }
    }

    pub(super) async fn verify(&self, token: &[u8]) -> Result<Claims, Rejection> {
        let (digest, now) = (Sha256::digest(token).into(), clock::now());
        if let Some((names, _)) = self.verified.get(&digest).filter(|(_, until)| now < *until) {
            return Ok(names);
        }

        let token = &*with_plain_signature(token).ok_or("malformed_token")?;
        let header = jsonwebtoken::decode_header(token).or(Err("malformed_token"))?;
        let claims = match &self.keys {
            Keys::Fixed(key) => self.decode(token, key)?,
            Keys::Published(jwks) => {
                let key = jwks.key(header.kid.as_deref()).await.ok_or("unknown_signing_key")?;
                self.decode(token, &key)?
            }
        };

        self.check_audience(&claims)?;

        let claim = |name: &Option<String>| only_name(find_claim(&claims, name.as_deref()?)?);
        let ClaimNames { tenant, user, plan, billing_day } = &self.claims;
        let names = Claims::from_texts([tenant, user, plan, billing_day].map(claim));
        if names == Claims::default() {
            return Err("missing_claim");
        }

        let expires = Timestamp::EPOCH + Duration::from_secs(claims["exp"].as_u64().unwrap_or(0));
        self.verified.insert(digest, (names.clone(), expires.min(now + REMEMBERED_FOR)));
        Ok(names)
    }

    /// Cognito's access tokens have `client_id` in place of `aud`.
    fn check_audience(&self, claims: &Value) -> Result<(), Rejection> {
        let is_ours = |name: &Value| self.audiences.iter().any(|own| name == own);
        match (&claims["aud"], &claims["client_id"]) {
            _ if self.audiences.is_empty() => Ok(()),
            (Value::Null, Value::Null) => Err("missing_claim"),
            (Value::Array(names), _) if names.iter().any(is_ours) => Ok(()),
            (Value::Null, name) | (name, _) if is_ours(name) => Ok(()),
            _ => Err("not_for_us"),
        }
    }

    fn decode(&self, token: &[u8], key: &VerifyingKey) -> Result<Value, Rejection> {
        let mut validation = self.validation.clone();
        validation.algorithms = vec![key.algorithm];
        let decoded = jsonwebtoken::decode(token, &key.key, &validation);
        decoded.map(|token| token.claims).map_err(|error| match error.kind() {
            ErrorKind::InvalidAlgorithm => "wrong_algorithm",
            ErrorKind::InvalidSignature => "bad_signature",
            ErrorKind::ExpiredSignature | ErrorKind::ImmatureSignature => "out_of_date",
            ErrorKind::InvalidIssuer => "not_for_us",
            ErrorKind::MissingRequiredClaim(_) => "missing_claim",
            _ => "malformed_token",
        })
    }
}

/// A claim's own name may have dots in it, as a URL does.
fn find_claim<'v>(claims: &'v Value, path: &str) -> Option<&'v Value> {
    let mut nested = path
        .match_indices('.')
        .filter_map(|(dot, _)| find_claim(claims.get(&path[..dot])?, &path[dot + 1..]));
    claims.get(path).or_else(|| nested.next())
}

/// Keycloak lists a user's organizations as items or as keys. Of several, none is picked.
fn only_name(claim: &Value) -> Option<Arc<str>> {
    match claim {
        Value::Array(items) if items.len() == 1 => only_name(&items[0]),
        Value::Object(members) if members.len() == 1 => members
            .iter()
            .find(|(_, details)| details.is_object())
            .map(|(name, _)| name.as_str().into()),
        _ => json_name(claim),
    }
}

/// The signature is not signed, and libraries accept it with padding, junk or spare bits. If we did
/// not, its holder could be anonymous to us and known to the upstream.
fn with_plain_signature(token: &[u8]) -> Option<Vec<u8>> {
    const LENIENT: GeneralPurpose =
        GeneralPurpose::new(&URL_SAFE, NO_PAD.with_decode_allow_trailing_bits(true));
    let (signed, signature) = token.split_at(memchr::memchr_iter(b'.', token).nth(1)? + 1);
    let digit = |&byte: &u8| match byte {
        b'+' | b'-' => Some(b'-'),
        b'/' | b'_' => Some(b'_'),
        _ => byte.is_ascii_alphanumeric().then_some(byte),
    };
    let digits: Vec<_> =
        signature.iter().take_while(|&&byte| byte != b'=').filter_map(digit).collect();
    Some([signed, LENIENT.encode(LENIENT.decode(digits).ok()?).as_bytes()].concat())
}
