//! JSON Web Tokens.

use std::fs;
use std::sync::Arc;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tidegate::clock;
use tidegate::config::Config;

use crate::support::{Call, Gate, Stack, Upstream, eventually};

pub const SECRET: &str = "a secret of more than thirty-two bytes";
const KNOWN: &str = "limits.known = { key = 'user', rate = '9999/s', match.authenticated = true }";

fn now() -> u64 {
    clock::now().unix_seconds()
}

pub fn claims(user: &str) -> Value {
    json!({ "sub": user, "exp": now() + 3600 })
}

pub fn with_secret(secret: &str, algorithm: Algorithm, claims: &Value) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::new(algorithm), claims, &key).unwrap()
}

struct Signer(KeyPair, Algorithm);

impl Signer {
    fn new(algorithm: Algorithm) -> Self {
        let kind = match algorithm {
            Algorithm::RS256 => &rcgen::PKCS_RSA_SHA256,
            Algorithm::ES256 => &rcgen::PKCS_ECDSA_P256_SHA256,
            Algorithm::ES384 => &rcgen::PKCS_ECDSA_P384_SHA384,
            _ => &rcgen::PKCS_ED25519,
        };
        Self(KeyPair::generate_for(kind).unwrap(), algorithm)
    }

    fn sign(&self, id: &str, user: &str) -> String {
        let pem = self.0.serialize_pem();
        let key = match self.1 {
            Algorithm::RS256 => EncodingKey::from_rsa_pem(pem.as_bytes()),
            Algorithm::EdDSA => EncodingKey::from_ed_pem(pem.as_bytes()),
            _ => EncodingKey::from_ec_pem(pem.as_bytes()),
        };
        let mut header = Header::new(self.1);
        header.kid = Some(id.into());
        jsonwebtoken::encode(&header, &claims(user), &key.unwrap()).unwrap()
    }

    /// For RSA and P-256.
    fn jwk(&self, id: &str) -> Value {
        let part = |range: std::ops::Range<usize>| BASE64.encode(&self.0.public_key_raw()[range]);
        match self.1 {
            Algorithm::RS256 => json!({ "kid": id, "kty": "RSA", "n": part(9..265), "e": "AQAB" }),
            _ => {
                json!({ "kid": id, "kty": "EC", "crv": "P-256", "x": part(1..33), "y": part(33..65) })
            }
        }
    }
}

fn bearing(gate: &Gate, token: &str) -> Call {
    gate.get("/").header("Authorization", &format!("Bearer {token}"))
}

#[track_caller]
fn is_believed(gate: &Gate, token: &str) -> bool {
    let reply = bearing(gate, token).send();
    assert_eq!(reply.status(), 200);
    reply.header("x-ratelimit-policy").is_some()
}

/// An issuer, and what it publishes. With `null` it is down.
fn issuer(keys: Value) -> (Upstream, Arc<Mutex<Value>>) {
    let published = Arc::new(Mutex::new(keys));
    let keys = published.clone();
    let server = Upstream::answering(move |_| {
        let keys = keys.lock().clone();
        let (status, body) =
            (if keys.is_null() { 500 } else { 200 }, json!({ "keys": keys }).to_string());
        format!("HTTP/1.1 {status} Keys\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    });
    (server, published)
}

#[test]
fn claims_name_the_user_the_tenant_and_the_plan() {
    let Stack { gate, .. } = &Stack::in_memory(&format!(
        "identity.jwt.secret = '{SECRET}'
         identity.jwt.claims = {{ user = 'sub', tenant = 'org.id', plan = 'https://a.test/plan' }}
         limits.tenant = {{ key = 'tenant', rate = '2/hour', plans.pro = '5/hour' }}
         limits.user = {{ key = 'user', rate = '3/hour' }}"
    ));
    let admitted = [("a", 1, "pro"), ("b", 1, "pro"), ("c", 2, "free")].map(|(user, org, plan)| {
        let claims = json!({ "sub": user, "org": { "id": org }, "https://a.test/plan": plan, "exp": now() + 600 });
        bearing(gate, &with_secret(SECRET, Algorithm::HS256, &claims)).admitted(9)
    });
    assert_eq!(admitted, [3, 2, 2]);
    let forged = ["x", "y"].map(|user| with_secret("a guess", Algorithm::HS256, &claims(user)));
    assert_eq!(forged.map(|token| bearing(gate, &token).admitted(9)), [2, 0]);
    assert_eq!(gate.metric("credentials_rejected_total{reason=\"bad_signature\""), 18.0);
}

#[test]
fn a_token_must_be_current_and_meant_for_us() {
    let Stack { gate, .. } = &Stack::in_memory(&format!(
        "identity.jwt = {{ secret = '{SECRET}', issuer = 'us', audience = 'api' }}\n{KNOWN}"
    ));
    for (claim, value, believed) in [
        ("nbf", json!(now() - 60), true),
        ("nbf", json!(now() + 600), false),
        ("exp", json!(now() - 60), false),
        ("exp", json!(now() as f64 + 600.5), true),
        ("exp", json!(u64::MAX), true),
        ("exp", json!("never"), false),
        ("exp", Value::Null, false),
        ("iss", json!("them"), false),
        ("iss", Value::Null, false),
        ("aud", json!(["web", "api"]), true),
        ("aud", json!("web"), false),
        ("aud", Value::Null, false),
        ("sub", json!(42), true),
        ("sub", Value::Null, false),
    ] {
        let mut claims = json!({ "sub": "a", "iss": "us", "aud": "api", "exp": now() + 600 });
        claims[claim] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let token = with_secret(SECRET, Algorithm::HS256, &claims);
        assert_eq!(is_believed(gate, &token), believed, "{claims}");
    }
}

#[test]
fn the_key_chooses_the_algorithm_and_the_token_does_not() {
    for algorithm in [Algorithm::RS256, Algorithm::ES256, Algorithm::ES384, Algorithm::EdDSA] {
        let (signer, file) = (Signer::new(algorithm), NamedTempFile::new().unwrap());
        let public = signer.0.public_key_pem();
        fs::write(&file, &public).unwrap();
        let config = format!("identity.jwt.public_key_file = '{}'\n{KNOWN}", file.path().display());
        let Stack { gate, .. } = &Stack::in_memory(&config);
        let token = signer.sign("any", "a");
        assert!(is_believed(gate, &token), "{algorithm:?}");

        let [head, _, signature] = token.split('.').collect::<Vec<_>>()[..] else { panic!() };
        let body = BASE64.encode(claims("b").to_string());
        for forged in [
            format!("{}.{body}.", BASE64.encode(r#"{"alg":"none"}"#)),
            format!("{head}.{body}.{signature}"),
            format!("{head}.{body}."),
            with_secret(&public, Algorithm::HS256, &claims("b")),
            "junk".into(),
        ] {
            assert!(!is_believed(gate, &forged), "{algorithm:?} {forged}");
        }
    }
}

#[test]
fn published_keys_rotate_and_outlast_an_outage_and_a_reload() {
    let (old, new) = (Signer::new(Algorithm::RS256), Signer::new(Algorithm::ES256));
    let shared = json!({ "kid": "shared", "kty": "oct", "k": BASE64.encode(SECRET) });
    let (server, published) = issuer(json!([{ "kty": "novel" }, shared, old.jwk("old")]));
    let upstream = Upstream::echo();
    let config = format!("identity.jwt.jwks_url = '{}/keys'\n{KNOWN}", server.url());
    let gate = &Gate::start(&upstream.url(), &config);
    assert!(is_believed(gate, &old.sign("old", "a")));
    assert!(!is_believed(gate, &with_secret(SECRET, Algorithm::HS256, &claims("a"))));

    *published.lock() = json!([new.jwk("new")]);
    eventually("the new key is known", || is_believed(gate, &new.sign("new", "a")));
    assert!(!is_believed(gate, &old.sign("old", "b")));

    *published.lock() = Value::Null;
    eventually("the outage is noticed", || {
        assert!(!is_believed(gate, &new.sign("newer", "a")));
        gate.process.output().contains("cannot fetch the JWKS")
    });
    gate.reload(&format!("{config}\nlimits.known2 = {{ rate = '1/s', match.path = '/x' }}"));
    assert!(is_believed(gate, &new.sign("new", "c")));
}

#[test]
fn a_flood_of_key_ids_is_one_fetch_a_second() {
    let signer = Signer::new(Algorithm::ES256);
    let (server, _) = issuer(json!([signer.jwk("real")]));
    let Stack { gate, .. } =
        &Stack::in_memory(&format!("identity.jwt.jwks_url = '{}'\n{KNOWN}", server.url()));
    let started = Instant::now();
    assert!(!(0..100).any(|id| is_believed(gate, &signer.sign(&id.to_string(), "a"))));
    assert!(is_believed(gate, &signer.sign("real", "a")));
    assert!(server.requests().len() as u64 <= 1 + started.elapsed().as_secs());
}

#[test]
fn a_decoy_does_not_hide_a_token() {
    let Stack { gate, .. } =
        &Stack::in_memory(&format!("identity.jwt.secret = '{SECRET}'\n{KNOWN}"));
    let bearer = format!("Bearer {}", with_secret(SECRET, Algorithm::HS256, &claims("ann")));
    let reply = gate
        .get("/")
        .header("authorization", "Bearer decoy")
        .header("authorization", &bearer)
        .send();
    assert_eq!(reply.header("x-ratelimit-policy"), Some("known"));
}

#[test]
fn a_key_that_could_verify_no_token_is_an_error() {
    for (kind, more, advice) in [
        (&rcgen::PKCS_ECDSA_P256_SHA256, "algorithm = 'ES384'", "does not go with"),
        (&rcgen::PKCS_ECDSA_P521_SHA512, "", "P-256, P-384"),
    ] {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, KeyPair::generate_for(kind).unwrap().public_key_pem()).unwrap();
        let path = file.path().display();
        let text =
            format!("upstream = 'http://app'\n[identity.jwt]\npublic_key_file = '{path}'\n{more}");
        let error = Config::parse("t.toml".as_ref(), &text).err().unwrap().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn a_token_counts_in_every_spelling_that_libraries_accept() {
    let Stack { gate, .. } =
        &Stack::in_memory(&format!("identity.jwt.secret = '{SECRET}'\n{KNOWN}"));
    let token = with_secret(SECRET, Algorithm::HS256, &claims("ann"));
    // The last digit has two bits to spare.
    let (most, last) = token.split_at(token.len() - 1);
    let next = char::from(last.as_bytes()[0] + 1);
    for spelling in [
        format!("{token}="),
        format!("{most}{next}"),
        format!("{most}!{last}"),
        format!("{token} x"),
    ] {
        assert!(is_believed(gate, &spelling), "{spelling}");
    }
}

#[test]
fn the_tokens_of_cognito_auth0_and_keycloak_name_a_tenant() {
    for (claim, more, is_known) in [
        ("org", json!({ "org": "acme", "client_id": "api" }), true),
        ("org", json!({ "org": "acme", "client_id": "web" }), false),
        ("org", json!({ "org": "acme", "client_id": "api", "aud": "web" }), false),
        (
            "https://a.test/app.org",
            json!({ "aud": "api", "https://a.test/app": { "org": "acme" } }),
            true,
        ),
        ("org", json!({ "aud": "api", "org": ["acme"] }), true),
        ("org", json!({ "aud": "api", "org": { "acme": { "id": "7" } } }), true),
        ("org", json!({ "aud": "api", "org": ["acme", "globex"] }), false),
    ] {
        let Stack { gate, .. } = &Stack::in_memory(&format!(
            "identity.jwt = {{ secret = '{SECRET}', audience = 'api', claims.tenant = '{claim}' }}
             limits.acme = {{ rate = '9/s', match.tenant = 'acme' }}"
        ));
        let mut claims = claims("a");
        claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let token = with_secret(SECRET, Algorithm::HS256, &claims);
        let reply = gate.get("/").header("Authorization", &format!("DPoP {token}")).send();
        assert_eq!(reply.header("x-ratelimit-policy").is_some(), is_known, "{claims}");
        assert_eq!(gate.metrics().contains("credentials_rejected_total{"), !is_known);
    }
}

#[test]
fn published_keys_are_found_behind_a_redirect_and_a_firewall() {
    let signer = Signer::new(Algorithm::ES256);
    let keys = json!({ "keys": [signer.jwk("a")] }).to_string();
    let server = Upstream::answering(move |request| match request.header("user-agent") {
        None => "HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n".into(),
        Some(_) if request.first_line.contains("/auth/keys") => {
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{keys}", keys.len())
        }
        Some(_) => "HTTP/1.1 302 Moved\r\nLocation: keys\r\nContent-Length: 0\r\n\r\n".into(),
    });
    let Stack { gate, .. } =
        &Stack::in_memory(&format!("identity.jwt.jwks_url = '{}/auth/old'\n{KNOWN}", server.url()));
    assert!(is_believed(gate, &signer.sign("a", "kim")));
}
