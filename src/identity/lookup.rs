//! Asks the application whose API key this is, sparingly.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue, Request, Uri};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use serde_json::{Map, Value};
use tokio::time::Instant;
use tracing::{info, warn};

use super::pace::Pacer;
use super::{Names, Rejection, json_name};
use crate::fetch::Fetcher;
use crate::policy::{ApiKeyId, client_network};

/// Each cache holds this many. They are apart, so that invented keys cannot push out real ones.
const CACHED: usize = 200_000;
const MAX_UNDER_WAY: usize = 256;
/// How long a known key is left alone after the endpoint failed to answer about it.
const RETRY_AFTER: Duration = Duration::from_secs(5);

type Answer = Result<Names, Rejection>;

#[derive(Debug)]
pub struct Lookup {
    url: Uri,
    header: HeaderName,
    fresh_for: Duration,
    fetcher: Fetcher,
    memory: Arc<Memory>,
}

#[derive(Debug)]
struct Memory {
    /// Each with when it has to be asked about again.
    known: Cache<ApiKeyId, (Names, Instant)>,
    unknown: Cache<ApiKeyId, Instant>,
    asking: Mutex<Asking>,
    failing: AtomicBool,
}

#[derive(Debug)]
struct Asking {
    under_way: HashMap<ApiKeyId, Shared<BoxFuture<'static, Answer>>>,
    pacer: Pacer,
}

impl Lookup {
    pub fn new(url: Uri, header: HeaderName, fresh_for: Duration, fetcher: Fetcher) -> Self {
        let asking =
            Mutex::new(Asking { under_way: HashMap::default(), pacer: Pacer::new(CACHED) });
        let memory = Memory {
            known: Cache::new(CACHED),
            unknown: Cache::new(CACHED),
            asking,
            failing: false.into(),
        };
        Self { url, header, fresh_for, fetcher, memory: Arc::new(memory) }
    }

    pub(super) fn inherit(new: &mut Arc<Self>, old: &Self) {
        if let Some(new) = Arc::get_mut(new).filter(|new| new.url == old.url) {
            new.memory = old.memory.clone();
        }
    }

    pub(super) async fn owner_of(
        self: &Arc<Self>,
        id: ApiKeyId,
        key: &[u8],
        client: IpAddr,
    ) -> Answer {
        let Memory { known, unknown, failing, .. } = &*self.memory;
        let now = Instant::now();
        let stale = match known.get(&id) {
            Some((names, until)) if now < until => return Ok(names),
            Some((names, _)) => Some(names),
            None if unknown.get(&id).is_some_and(|until| now < until) => return Err("unknown_key"),
            None => None,
        };
        // A key that has been good before is not held to the pace.
        let paced = stale.is_none().then(|| client_network(client, 64));
        match (self.start(id, key, paced, now), stale) {
            (Some(_), Some(names)) if failing.load(Relaxed) => Ok(names),
            (Some(answer), _) => answer.await,
            (None, stale) => stale.ok_or("too_many_lookups"),
        }
    }

    pub(super) fn remembered(&self, id: ApiKeyId) -> Option<Names> {
        self.memory.known.peek(&id).map(|(names, _)| names)
    }

    /// Joins the lookup of this key that is under way, or starts one if there is room.
    fn start(
        self: &Arc<Self>,
        id: ApiKeyId,
        key: &[u8],
        paced: Option<IpAddr>,
        now: Instant,
    ) -> Option<Shared<BoxFuture<'static, Answer>>> {
        let asking = &mut *self.memory.asking.lock();
        if let Some(answer) = asking.under_way.get(&id) {
            return Some(answer.clone());
        }
        if asking.under_way.len() >= MAX_UNDER_WAY {
            return None;
        }
        if let Some(address) = paced
            && !asking.pacer.admit(address, now)
        {
            return None;
        }

        let (lookup, key) = (self.clone(), key.to_vec());
        let task = tokio::spawn(async move {
            let answer = lookup.remember(id, lookup.ask(&key).await);
            let asking = &mut *lookup.memory.asking.lock();
            asking.under_way.remove(&id);
            if let Some(address) = paced.filter(|_| answer.is_ok()) {
                asking.pacer.refund(address);
            }
            answer
        });
        let answer = task.map(|joined| joined.unwrap_or(Err("lookup_failed"))).boxed().shared();
        Some(asking.under_way.entry(id).or_insert(answer).clone())
    }

    fn remember(&self, id: ApiKeyId, answer: anyhow::Result<Option<Names>>) -> Answer {
        let Memory { known, unknown, failing, .. } = &*self.memory;
        let now = Instant::now();
        match (&answer, failing.swap(answer.is_err(), Relaxed)) {
            (Err(error), false) => {
                warn!("API keys cannot be looked up; known ones keep working: {error:#}")
            }
            (Ok(_), true) => info!("API keys can be looked up again"),
            _ => {}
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

    async fn ask(&self, key: &[u8]) -> anyhow::Result<Option<Names>> {
        let scheme: &[u8] = if self.header == AUTHORIZATION { b"Bearer " } else { b"" };
        let value = HeaderValue::from_bytes(&[scheme, key].concat())?;
        let request = Request::get(&self.url).header(&self.header, value).body(Bytes::new())?;
        let response = self.fetcher.fetch(request).await?;
        match response.status().as_u16() {
            200 => {}
            // The first and the last are what a server says to a header that it cannot stomach.
            400 | 401 | 403 | 404 | 431 => return Ok(None),
            status => bail!("the endpoint answered {status}"),
        }

        let fields: Map<String, Value> = serde_json::from_slice(response.body())
            .ok()
            .context("the answer is not a JSON object")?;
        let name = |field| fields.get(field).and_then(json_name);
        Ok(Some(Names { tenant: name("tenant"), user: name("user"), plan: name("plan") }))
    }
}
