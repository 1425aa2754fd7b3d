//! Overrides, blocks and resets on their way to every instance.
//!
//! Each instance copies them from the store once a second, so requests never wait for them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::api::{Numbers, OverrideOrBlock, Problem, Who};
use crate::algorithm::{CallerKey, Key};
use crate::config::{Parse, QuotaSpec, RateSpec};
use crate::limiter::{Limiter, Overrides};
use crate::policy::{Allowance, Limit, Policy, Subject};
use crate::store::persist::SavedMap;
use crate::store::{Entries, Entry, ReplicatedMap, StoreHandle, Unavailable};

/// Long enough for every instance that can reach Redis to hear of a reset.
const RESET_NOTICE: Duration = Duration::from_secs(60);

/// A stored format. The tag is its version: a later release can add to these, and must read them.
#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Record {
    #[serde(rename = "decree-1")]
    OverrideOrBlock { who: Who, limit: Option<String>, numbers: Option<Numbers>, reason: String },
    /// Limit ids and callers whose usage each instance is to forget.
    #[serde(rename = "reset-1")]
    Reset { keys: Vec<([u8; 8], [u8; 12])> },
}

pub struct OverrideStore {
    store: StoreHandle,
    map: ReplicatedMap,
    applied: Mutex<Applied>,
}

/// The entries that are in force, and the config that they were read against.
#[derive(Default)]
struct Applied {
    live: Arc<Entries>,
    config_digest: String,
}

impl OverrideStore {
    pub fn new(store: StoreHandle, saved: SavedMap) -> Self {
        let map = ReplicatedMap::new(store.clone(), "overrides", saved);
        Self { map, store, applied: Mutex::default() }
    }

    pub async fn sync(&self, limiter: &Limiter, config_digest: &str) -> Result<(), Unavailable> {
        let refreshed = self.map.refresh().await;
        self.apply(limiter, config_digest);
        refreshed
    }

    pub fn all(&self) -> Vec<OverrideOrBlock> {
        self.map.live().values().filter_map(read_override).collect()
    }

    /// Returns why only this instance knows of it so far, if that is so.
    pub async fn set(
        &self,
        new: &OverrideOrBlock,
        span: Duration,
    ) -> Result<Option<Unavailable>, Problem> {
        let OverrideOrBlock { who, limit, numbers, reason, .. } = new.clone();
        self.put(new, &to_text(&Record::OverrideOrBlock { who, limit, numbers, reason })?, span)
            .await
    }

    pub async fn end(&self, old: &OverrideOrBlock) -> Result<Option<Unavailable>, Problem> {
        self.put(old, "", Duration::ZERO).await
    }

    pub async fn announce_reset(&self, keys: impl IntoIterator<Item = Key>) -> Result<(), Problem> {
        let name = format!("reset {:016x}", fastrand::u64(..));
        let keys = keys.into_iter().map(|key| (key.limit, key.caller.0)).collect();
        Ok(self.map.put(&name, &to_text(&Record::Reset { keys })?, RESET_NOTICE).await?)
    }

    /// A block cannot wait for Redis to come back. An override can.
    async fn put(
        &self,
        item: &OverrideOrBlock,
        text: &str,
        span: Duration,
    ) -> Result<Option<Unavailable>, Problem> {
        let name = name_of(item);
        match self.map.put(&name, text, span).await {
            Ok(()) => Ok(None),
            Err(cause) if item.limit.is_none() => {
                Ok(self.map.put_in_copy(&name, text, span).map(|()| Some(cause))?)
            }
            Err(cause) => Err(cause.into()),
        }
    }

    /// Puts our copy in force.
    pub fn apply(&self, limiter: &Limiter, config_digest: &str) {
        let live = self.map.live();
        let mut applied = self.applied.lock();
        if Arc::ptr_eq(&live, &applied.live) && applied.config_digest == config_digest {
            return;
        }

        let mut overrides = Overrides::default();
        for (name, entry) in live.iter() {
            match serde_json::from_str(&entry.text) {
                Ok(Record::OverrideOrBlock { who, limit: None, .. }) => overrides.block(who.0),
                Ok(Record::OverrideOrBlock {
                    who,
                    limit: Some(limit),
                    numbers: Some(numbers),
                    ..
                }) => {
                    let fits =
                        add_override(&mut overrides, &limiter.policy, who.0, &limit, &numbers);
                    if !fits && applied.config_digest != config_digest {
                        warn!(limit, "an override does not fit this config, and is not in force");
                    }
                }
                Ok(Record::Reset { keys }) if !applied.live.contains_key(name) => {
                    for (limit, caller) in keys {
                        self.store.forget(Key { limit, caller: CallerKey(caller) });
                    }
                }
                _ => {}
            }
        }
        limiter.overrides.set_overrides(overrides);
        *applied = Applied { live, config_digest: config_digest.into() };
    }
}

/// Returns whether it fits. One whose limit has gone, or changed its kind, waits for it to come back.
fn add_override(
    overrides: &mut Overrides,
    policy: &Policy,
    subject: Subject,
    limit: &str,
    numbers: &Numbers,
) -> bool {
    let Some(limit) = policy.limit(limit) else { return false };
    let Ok(allowance) = allowance(limit, numbers) else { return false };
    overrides.numbers.entry(limit.id.hash()).or_default().insert(subject, allowance);
    true
}

/// What an operator's numbers come to on this limit. Its queue stays as long as it was.
pub fn allowance(limit: &Limit, numbers: &Numbers) -> Result<Allowance, Problem> {
    let rate =
        numbers.rate.as_deref().map(RateSpec::parse).transpose().map_err(Problem::invalid)?;
    let queue = match (rate, limit.allowances.own.quota()) {
        (Some(RateSpec::Limited { .. }), Some(own)) if own.queue() > 0 => Some(own.queue() as u32),
        _ => None,
    };
    let amounts = QuotaSpec { rate, burst: numbers.burst, queue, concurrency: numbers.concurrency };
    amounts.allowance(limit.algorithm, limit.unit).map_err(Problem::invalid)
}

fn read_override(entry: &Entry) -> Option<OverrideOrBlock> {
    match serde_json::from_str(&entry.text).ok()? {
        Record::OverrideOrBlock { who, limit, numbers, reason } => Some(OverrideOrBlock {
            who,
            limit,
            numbers,
            reason,
            expires: entry.expires.unix_seconds_up(),
        }),
        Record::Reset { .. } => None,
    }
}

fn to_text(record: &Record) -> Result<String, Problem> {
    serde_json::to_string(record).map_err(Problem::invalid)
}

/// A caller has one block, and one override for each limit.
fn name_of(item: &OverrideOrBlock) -> String {
    serde_json::json!([item.who, item.limit]).to_string()
}
