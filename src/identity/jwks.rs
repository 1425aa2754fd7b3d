//! The signing keys that an issuer publishes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use http::Uri;
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::http_client::HttpClient;

#[derive(Clone, Debug)]
pub struct VerifyingKey {
    pub key: DecodingKey,
    pub algorithm: Algorithm,
}

/// After this the set is fetched again, so that a withdrawn key stops working.
const MAX_AGE: Duration = Duration::from_secs(300);
/// However many unknown key ids arrive, the issuer hears from us no more often than this.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Jwks {
    url: Uri,
    client: HttpClient,
    /// For the keys of its kind that name no algorithm themselves.
    algorithm: Option<Algorithm>,
    set: ArcSwap<KeySet>,
    /// Held during a fetch, so that requests share it.
    fetching: Arc<Mutex<()>>,
}

#[derive(Clone, Debug, Default)]
struct KeySet {
    keys: Vec<(Option<String>, VerifyingKey)>,
    fetched: Option<Instant>,
    tried: Option<Instant>,
}

impl KeySet {
    /// A token need not name its key if there is only one.
    fn find(&self, id: Option<&str>) -> Option<VerifyingKey> {
        match (&self.keys[..], id) {
            ([(_, only)], None) => Some(only.clone()),
            (keys, _) => {
                keys.iter().find(|(own, _)| own.as_deref() == id).map(|(_, key)| key.clone())
            }
        }
    }

    fn is_failing(&self) -> bool {
        self.tried != self.fetched
    }
}

impl Jwks {
    pub fn new(url: Uri, client: HttpClient, algorithm: Option<Algorithm>) -> Self {
        Self { url, client, algorithm, set: ArcSwap::default(), fetching: Arc::default() }
    }

    pub(super) fn inherit(&self, old: &Self) {
        if (&self.url, self.algorithm) == (&old.url, old.algorithm) {
            self.set.store(old.set.load_full());
        }
    }

    pub(super) async fn key(self: &Arc<Self>, id: Option<&str>) -> Option<VerifyingKey> {
        let set = self.set.load_full();
        let key = set.find(id);
        let older_than = |time: Option<Instant>, age| time.is_none_or(|time| time.elapsed() >= age);
        if older_than(set.tried, MIN_INTERVAL)
            && (key.is_none() || older_than(set.fetched, MAX_AGE))
            && let Ok(turn) = self.fetching.clone().try_lock_owned()
        {
            // In a task of its own, so that a client who leaves cannot make it start over.
            let jwks = self.clone();
            tokio::spawn(async move {
                jwks.refresh().await;
                drop(turn);
            });
        }
        if key.is_some() || set.is_failing() {
            return key;
        }
        drop(self.fetching.lock().await);
        self.set.load().find(id)
    }

    pub(super) fn is_failing(&self) -> bool {
        self.set.load().is_failing()
    }

    pub(super) async fn probe(&self) {
        let _turn = self.fetching.lock().await;
        self.refresh().await;
    }

    /// While this fails, the keys that we have stand.
    async fn refresh(&self) {
        let (fetched, old) = (self.fetch().await, self.set.load_full());
        let (now, issuer) = (Some(Instant::now()), self.url.host());
        match (&fetched, old.is_failing()) {
            (Err(error), false) => warn!(issuer, "cannot fetch the JWKS: {error:#}"),
            (Ok(_), true) => info!(issuer, "the JWKS can be fetched again"),
            _ => {}
        }
        self.set.store(Arc::new(match fetched {
            Ok(keys) => KeySet { keys, fetched: now, tried: now },
            Err(_) => KeySet { tried: now, ..KeySet::clone(&old) },
        }));
    }

    async fn fetch(&self) -> anyhow::Result<Vec<(Option<String>, VerifyingKey)>> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<serde_json::Value>,
        }

        let response = self.client.get(self.url.clone()).await?;
        ensure!(response.status().is_success(), "it answered {}", response.status());
        let document: Document =
            serde_json::from_slice(response.body()).ok().context("it is not a key set")?;
        // One key of a kind that we do not know must not spoil the rest.
        let keys = document.keys.into_iter().filter_map(|key| serde_json::from_value(key).ok());
        let keys: Vec<_> = keys
            .filter_map(|key: Jwk| Some((key.common.key_id.clone(), self.usable(&key)?)))
            .collect();
        ensure!(!keys.is_empty(), "it has no usable signing key");
        Ok(keys)
    }

    fn usable(&self, jwk: &Jwk) -> Option<VerifyingKey> {
        let usual = match &jwk.algorithm {
            AlgorithmParameters::RSA(_) => self
                .algorithm
                .filter(|algorithm| algorithm.family() == AlgorithmFamily::Rsa)
                .unwrap_or(Algorithm::RS256),
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => {
                Algorithm::ES256
            }
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => {
                Algorithm::ES384
            }
            AlgorithmParameters::OctetKeyPair(_) => Algorithm::EdDSA,
            // That includes a shared secret, which anyone could read here and sign with.
            _ => return None,
        };
        let algorithm = jwk.common.key_algorithm.map_or(Ok(usual), Algorithm::try_from).ok()?;
        let usable = algorithm.family() == usual.family()
            && self.algorithm.is_none_or(|only| only == algorithm)
            && jwk
                .common
                .public_key_use
                .as_ref()
                .is_none_or(|usage| *usage == PublicKeyUse::Signature);
        Some(VerifyingKey { key: DecodingKey::from_jwk(jwk).ok().filter(|_| usable)?, algorithm })
    }
}
