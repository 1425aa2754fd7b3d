//! Asks the application whose API key this is, sparingly.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, ready};
use http::{HeaderName, Request, Uri};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::lookup_limits::{LookupLimits, Permit};
use super::saved_answers::{self, ChangedAnswers};
use super::{Claims, Rejection, VerificationSkipped, api_key_value, json_name};
use crate::clock;
use crate::history::History;
use crate::http_client::HttpClient;
use crate::policy::{ApiKeyId, Policy, client_network};

/// Each cache holds this many. They are apart, so that invented keys cannot push out real ones.
const CACHED: usize = 200_000;
/// How long a key waits to be looked up. A client that sends invented keys one at a time just fits.
const MAX_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);
/// How long a known key is left alone after the endpoint failed to answer about it.
const RETRY_AFTER: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(60);
/// Asked about to tell an outage from a key that the endpoint fails on.
const PROBE: &[u8] = b"tidegate-probe";

/// The key was not looked up, because of our own bounds.
pub const TOO_MANY_LOOKUPS: Rejection = "too_many_lookups";

type Answer = Result<Claims, Rejection>;
type Pending = Shared<BoxFuture<'static, Answer>>;

pub struct Lookup {
    url: Uri,
    header: HeaderName,
    fresh_for: Duration,
    client: HttpClient,
    cache: Arc<LookupCache>,
}

struct LookupCache {
    /// Each with when it has to be asked about again.
    known: Cache<ApiKeyId, (Claims, Instant)>,
    unknown: Cache<ApiKeyId, Instant>,
    changed: ChangedAnswers,
    under_way: Mutex<HashMap<ApiKeyId, Pending>>,
    limits: LookupLimits,
    /// The last lookup failed.
    failing: AtomicBool,
    /// So did the probe, and there has been no answer since.
    down: AtomicBool,
    /// A caller may know a key that the endpoint fails on, and so make it fail and recover at will.
    warned: Mutex<Option<Instant>>,
    is_warning_open: AtomicBool,
}

impl Lookup {
    pub fn new(
        url: Uri,
        header: HeaderName,
        fresh_for: Duration,
        client: HttpClient,
    ) -> Option<Self> {
        let cache = LookupCache {
            known: Cache::new(CACHED),
            unknown: Cache::new(CACHED),
            changed: ChangedAnswers::default(),
            under_way: Mutex::default(),
            limits: LookupLimits::new()?,
            failing: false.into(),
            down: false.into(),
            warned: Mutex::default(),
            is_warning_open: false.into(),
        };
        Some(Self { url, header, fresh_for, client, cache: Arc::new(cache) })
    }

    pub(super) fn inherit(new: &mut Arc<Self>, old: &Self) {
        if let Some(new) = Arc::get_mut(new).filter(|new| new.url == old.url) {
            new.cache = old.cache.clone();
        }
    }

    /// For the start. Each key is asked about again at its first request.
    pub async fn restore(&self, history: &History) -> anyhow::Result<()> {
        for (id, names) in saved_answers::read(history, self.source()).await? {
            self.cache.known.insert(id, (names, Instant::now()));
        }
        Ok(())
    }

    pub async fn save(&self, history: &History) -> anyhow::Result<()> {
        self.cache.changed.save(history, self.source(), CACHED).await
    }

    fn source(&self) -> [u8; 32] {
        Sha256::digest(self.url.to_string()).into()
    }

    pub(super) async fn owner_of(
        self: &Arc<Self>,
        id: ApiKeyId,
        key: &[u8],
        client: IpAddr,
        policy: &Policy,
    ) -> Answer {
        if let Some(answer) = self.cached(id, Instant::now()) {
            return answer;
        }
        match self.remembered(id) {
            Some(stale) => self.refresh(id, key, stale).await,
            // The request gets 403 whoever sent it.
            None if policy.deny.contains(client) => Err("address_denied"),
            // Boxed, so that a cached key does not carry all that waiting takes.
            None => Box::pin(self.first_lookup(id, key, limited_network(client, policy))).await,
        }
    }

    /// Why a request with so many `keys` was left with [`TOO_MANY_LOOKUPS`].
    pub(super) fn cause_of_refusal(
        &self,
        client: IpAddr,
        policy: &Policy,
        keys: usize,
    ) -> VerificationSkipped {
        self.cache.limits.cause_of_refusal(
            limited_network(client, policy),
            keys as u64,
            clock::now(),
        )
    }

    pub(super) fn remembered(&self, id: ApiKeyId) -> Option<Claims> {
        self.cache.known.peek(&id).map(|(names, _)| names)
    }

    /// For an operator: looks the key up unless its next request would use the cached answer.
    pub(super) async fn look_up_now(self: &Arc<Self>, key: &[u8]) -> Answer {
        let id = ApiKeyId::of(key);
        self.already_asked(id).unwrap_or_else(|| self.start(id, key, None)).await
    }

    /// The answers that requests would use without asking again.
    pub(super) fn fresh_answers(&self, now: Instant) -> impl Iterator<Item = Claims> {
        self.cache
            .known
            .iter()
            .filter_map(move |(_, (names, until))| (now < until).then_some(names))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.cache.failing.load(Relaxed)
    }

    /// Whether the last probe failed, and nothing has been answered since.
    pub(super) fn is_known_down(&self) -> bool {
        self.cache.down.load(Relaxed)
    }

    pub(super) async fn probe(self: &Arc<Self>) {
        let _ = self.start(ApiKeyId::of(PROBE), PROBE, None).await;
    }

    pub(super) fn cached(&self, id: ApiKeyId, now: Instant) -> Option<Answer> {
        let LookupCache { known, unknown, .. } = &*self.cache;
        match known.get(&id) {
            Some((names, until)) => (now < until).then_some(Ok(names)),
            None => unknown.get(&id).filter(|&until| now < until).map(|_| Err("unknown_key")),
        }
    }

    /// A key that has been good before is not rate-limited, and never waits for a permit.
    async fn refresh(self: &Arc<Self>, id: ApiKeyId, key: &[u8], stale: Claims) -> Answer {
        match self.join_or_start(id, key, None) {
            Some(pending) if !self.cache.failing.load(Relaxed) => pending.await,
            _ => Ok(stale),
        }
    }

    async fn first_lookup(
        self: &Arc<Self>,
        id: ApiKeyId,
        key: &[u8],
        address: Option<IpAddr>,
    ) -> Answer {
        let (deadline, mut waiting) = (Instant::now() + MAX_WAIT, None);
        loop {
            if let Some(pending) = self.join_or_start(id, key, address) {
                return pending.await;
            }
            // A permit would be of no use.
            if self.is_down().await {
                return Err("lookup_failed");
            }
            if waiting.is_none() {
                waiting = self.cache.limits.start_waiting(address, clock::now());
            }
            if waiting.is_none() || Instant::now() >= deadline {
                return Err(TOO_MANY_LOOKUPS);
            }
            sleep(POLL).await;
        }
    }

    /// `None` if a new lookup is needed, and there is no permit for one.
    fn join_or_start(
        self: &Arc<Self>,
        id: ApiKeyId,
        key: &[u8],
        address: Option<IpAddr>,
    ) -> Option<Pending> {
        if let Some(pending) = self.already_asked(id) {
            return Some(pending);
        }
        let permit = self.cache.limits.try_acquire(address, clock::now())?;
        Some(self.start(id, key, Some(permit)))
    }

    /// A failed lookup does not prove an outage, since the caller chose the key. An answer to the
    /// probe ends `failing`, so there is at most one probe for each failure.
    async fn is_down(self: &Arc<Self>) -> bool {
        let LookupCache { failing, down, .. } = &*self.cache;
        if failing.load(Relaxed) && !down.load(Relaxed) {
            self.probe().await;
        }
        down.load(Relaxed)
    }

    /// In this order, because a lookup is cached before it stops being under way.
    fn already_asked(&self, id: ApiKeyId) -> Option<Pending> {
        let under_way = self.cache.under_way.lock().get(&id).cloned();
        under_way.or_else(|| Some(ready(self.cached(id, Instant::now())?).boxed().shared()))
    }

    /// Starts a lookup, or joins the one of this key that is under way.
    fn start(self: &Arc<Self>, id: ApiKeyId, key: &[u8], permit: Option<Permit>) -> Pending {
        let mut under_way = self.cache.under_way.lock();
        if let Some(pending) = under_way.get(&id) {
            if let Some(permit) = &permit {
                self.cache.limits.refund(permit, clock::now());
            }
            return pending.clone();
        }

        let (lookup, key) = (self.clone(), key.to_vec());
        let task = tokio::spawn(async move {
            let answer = lookup.remember(id, lookup.ask(&key).await);
            lookup.cache.under_way.lock().remove(&id);
            if let Some(permit) = permit.filter(|_| answer.is_ok()) {
                lookup.cache.limits.refund(&permit, clock::now());
            }
            answer
        });
        let pending = task.map(|joined| joined.unwrap_or(Err("lookup_failed"))).boxed().shared();
        under_way.entry(id).or_insert(pending).clone()
    }

    fn remember(&self, id: ApiKeyId, answer: anyhow::Result<Option<Claims>>) -> Answer {
        let LookupCache { known, unknown, failing, down, .. } = &*self.cache;
        let now = Instant::now();
        if answer.is_ok() || id == ApiKeyId::of(PROBE) {
            down.store(answer.is_err(), Relaxed);
        }
        failing.store(answer.is_err(), Relaxed);
        self.log(answer.as_ref().err(), now);

        if let Ok(names) = &answer
            && *names != self.remembered(id)
        {
            let changed = &mut self.cache.changed.0.lock();
            // While the disk fails, this would otherwise grow without bound.
            if changed.len() < CACHED {
                changed.insert(id, names.clone());
            }
        }

        let (names, fresh_for) = match answer {
            Ok(Some(names)) => (names, self.fresh_for),
            Ok(None) => {
                known.remove(&id);
                unknown.insert(id, now + self.fresh_for);
                return Err("unknown_key");
            }
            Err(_) => (known.get(&id).ok_or("lookup_failed")?.0, RETRY_AFTER.min(self.fresh_for)),
        };
        known.insert(id, (names.clone(), now + fresh_for));
        Ok(names)
    }

    fn log(&self, failure: Option<&anyhow::Error>, now: Instant) {
        let LookupCache { warned, is_warning_open, .. } = &*self.cache;
        let warned = &mut *warned.lock();
        match (failure, is_warning_open.load(Relaxed)) {
            (Some(error), false) if warned.is_none_or(|at| now >= at + WARN_EVERY) => {
                warn!("API keys cannot be looked up; known ones keep working: {error:#}");
                *warned = Some(now);
            }
            (None, true) => info!("API keys can be looked up again"),
            _ => return,
        }
        is_warning_open.store(failure.is_some(), Relaxed);
    }

    async fn ask(&self, key: &[u8]) -> anyhow::Result<Option<Claims>> {
        let value = api_key_value(&self.header, key)?;
        let request = Request::get(&self.url).header(&self.header, value).body(Bytes::new())?;
        let response = self.client.fetch(request).await?;
        match response.status().as_u16() {
            200 => {}
            // The first and the last are what a server says to a header that it cannot parse.
            400 | 401 | 403 | 404 | 431 => return Ok(None),
            status => bail!("the endpoint answered {status}"),
        }

        let fields: Map<String, Value> = serde_json::from_slice(response.body())
            .ok()
            .context("the answer is not a JSON object")?;
        let name = |field| fields.get(field).and_then(json_name);
        Ok(Some(Claims::from_texts(["tenant", "user", "plan", "billing_day"].map(name))))
    }
}

/// The network that a client's lookups are counted by. An exempt address has none.
fn limited_network(client: IpAddr, policy: &Policy) -> Option<IpAddr> {
    (!policy.exempt.contains(client)).then(|| client_network(client, 64))
}
