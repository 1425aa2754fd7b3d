//! Who changed what, when and why.
//!
//! An instance keeps the changes that were made through it in `history.db`, and copies them to
//! Redis. It copies them again if Redis loses them.

use std::collections::BTreeSet;

use redis::cmd;
use rusqlite::{Connection, params};
use tokio::sync::Mutex;
use tracing::warn;

use super::api::{Action, Actor, Audit, AuditEntry, Problem, Who};
use crate::clock;
use crate::history::History;
use crate::store::StoreHandle;
use crate::store::redis::RedisHandle;

const SCRIPT: &str = include_str!("../../lua/audit.lua");
const KEPT_ENTRIES: usize = 10_000;
/// After the last change. Every key in Redis has an end.
const KEPT_MILLIS: u64 = 400 * 86_400_000;
/// The most entries in one call to Redis.
const BATCH: usize = 250;
const MAX_REASON: usize = 500;

pub struct AuditLog {
    history: History,
    store: StoreHandle,
    last_sent: Mutex<Option<StoredEntry>>,
}

struct StoredEntry {
    id: i64,
    /// In microseconds.
    time: i64,
    /// A stored format: the time, a space, and the [`AuditEntry`] as JSON.
    text: String,
}

pub fn check_reason(reason: Option<&str>) -> Result<(), Problem> {
    if reason.is_some_and(|reason| reason.trim().is_empty() || reason.len() > MAX_REASON) {
        return Err(Problem::invalid(format!("give a reason, of up to {MAX_REASON} bytes")));
    }
    Ok(())
}

impl AuditLog {
    pub fn new(history: History, store: StoreHandle) -> Self {
        Self { history, store, last_sent: Mutex::default() }
    }

    /// The change has been made and logged, so a failure here does not undo it.
    pub async fn record(
        &self,
        by: &Actor,
        action: Action,
        who: Option<Who>,
        detail: String,
        reason: Option<String>,
    ) {
        let now = clock::now();
        let entry = AuditEntry {
            time: now.unix_seconds(),
            actor: by.name.clone(),
            action,
            who,
            detail,
            reason,
        };
        let time = now.as_micros() as i64;
        let text = format!("{time} {}", serde_json::json!(entry));
        let insert = move |database: &Connection| {
            database.execute("INSERT INTO audit VALUES (NULL, ?, ?)", params![time, text])?;
            database.execute(
                "DELETE FROM audit WHERE id <= ?",
                [database.last_insert_rowid() - KEPT_ENTRIES as i64],
            )
        };
        if let Err(cause) = self.history.run(insert).await {
            warn!(%cause, "a change is missing from the audit");
        }
        let _ = self.sync().await;
    }

    /// To be called once a second. What a failure leaves is sent next time.
    pub async fn sync(&self) -> anyhow::Result<()> {
        let Some(redis) = self.store.redis() else { return Ok(()) };
        let last = &mut *self.last_sent.lock().await;
        loop {
            let mut new = self.own(last.as_ref().map_or(0, |last| last.id), BATCH).await?;
            if new.is_empty() && last.is_none() {
                return Ok(());
            }
            let mut command = cmd("EVAL");
            command
                .arg(SCRIPT)
                .arg(1)
                .arg(redis.fleet_key("audit"))
                .arg(KEPT_ENTRIES)
                .arg(KEPT_MILLIS);
            // The last entry goes again, to show whether Redis still has the earlier ones.
            for entry in last.iter().chain(&new) {
                command.arg(entry.time).arg(&entry.text);
            }
            let is_intact = redis.fleet_query(&command).await? || last.is_none();
            let is_all = new.len() < BATCH;
            *last = new.pop().or(last.take()).filter(|_| is_intact);
            if is_intact && is_all {
                return Ok(());
            }
        }
    }

    pub async fn read(&self) -> anyhow::Result<Audit> {
        let own = self.own(0, KEPT_ENTRIES).await?;
        // Each text starts with a time of 16 digits, so sorting the texts sorts by time.
        let mut all: BTreeSet<_> = own.into_iter().map(|entry| entry.text).collect();
        let mut incomplete = None;
        if let Some(redis) = self.store.redis() {
            incomplete = read_fleet(redis, &mut all).await.err().map(|cause| cause.to_string());
        }
        let latest = all.iter().skip(all.len().saturating_sub(KEPT_ENTRIES));
        let entries = latest.filter_map(|text| serde_json::from_str(text.split_once(' ')?.1).ok());
        Ok(Audit { entries: entries.collect(), incomplete })
    }

    async fn own(&self, after_id: i64, most: usize) -> anyhow::Result<Vec<StoredEntry>> {
        let select = "SELECT * FROM audit WHERE id > ? ORDER BY id LIMIT ?";
        let rows = self.history.select(select, [after_id, most as i64]).await?;
        Ok(rows.into_iter().map(|(id, time, text)| StoredEntry { id, time, text }).collect())
    }
}

/// The latest come first, since entries that are added meanwhile then make it repeat some and miss none.
async fn read_fleet(redis: &RedisHandle, all: &mut BTreeSet<String>) -> anyhow::Result<()> {
    for from_end in (1..=KEPT_ENTRIES as i64).step_by(BATCH) {
        let mut command = cmd("ZRANGE");
        command.arg(redis.fleet_key("audit")).arg(1 - from_end - BATCH as i64).arg(-from_end);
        let page: Vec<String> = redis.fleet_query(&command).await?;
        let is_last = page.len() < BATCH;
        all.extend(page);
        if is_last {
            break;
        }
    }
    Ok(())
}
