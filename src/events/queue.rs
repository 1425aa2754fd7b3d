//! Events in `history.db`, from when they are raised until their window is over.
//!
//! A row that is `due` at 0 is not yet known to be this instance's to send. One with a later time is
//! waiting for the webhook. One with none is done, and is kept so that it is not raised again.

use std::sync::Arc;

use futures_util::future::join_all;
use http::StatusCode;
use prometheus::IntCounterVec;
use redis::cmd;
use rusqlite::{Connection, params};
use tokio::task::spawn_blocking;
use tracing::{info, warn};

use super::{Event, EventInbox, Webhook};
use crate::clock;
use crate::history::History;
use crate::store::redis::RedisHandle;

/// The seconds before each further attempt. They come to about three days.
const RETRY_AFTER: [i64; 9] = [5, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400];
const SENT_AT_ONCE: u32 = 16;
const CLAIMED_AT_ONCE: u32 = 250;
/// An event is remembered for this many seconds after its window, for instances that are late.
const GRACE: i64 = 3600;

/// The first instance to ask gets an event. Asking again gives the same answer.
const CLAIM: &str = "local won = {}
    for i = 1, #KEYS do
      redis.call('SET', KEYS[i], ARGV[2 * i - 1], 'NX', 'EX', ARGV[2 * i])
      won[i] = redis.call('GET', KEYS[i]) == ARGV[2 * i - 1] and 1 or 0
    end
    return won";

pub struct EventQueue {
    pub inbox: Arc<EventInbox>,
    pub history: History,
    pub redis: Option<Arc<RedisHandle>>,
    /// By `result`.
    pub deliveries: IntCounterVec,
    pub pseudonym: Box<UserPseudonym>,
}

type UserPseudonym = dyn Fn(&Arc<str>) -> String + Send + Sync;

impl EventQueue {
    /// The inbox is drained on the other thread, so nothing is lost if this future is dropped.
    pub async fn save(&self) -> anyhow::Result<()> {
        if self.inbox.is_empty() {
            return Ok(());
        }
        let (inbox, history) = (self.inbox.clone(), self.history.clone());
        let claim = format!("{:016x}", fastrand::u64(..));
        let save =
            move |events: &[Event]| history.run_here(|database| insert(database, events, &claim));
        Ok(spawn_blocking(move || inbox.drain(save)).await??)
    }

    /// Logs the new events that no other instance has, and makes them due. To be called once a second.
    pub async fn claim(&self) -> anyhow::Result<()> {
        self.save().await?;
        loop {
            let select = "SELECT body, claim FROM events WHERE due = 0 LIMIT ?";
            let new: Vec<(String, String)> = self.history.select(select, [CLAIMED_AT_ONCE]).await?;
            let read = |(body, claim): (String, _)| {
                Some((serde_json::from_str::<Event>(&body).ok()?, claim))
            };
            let new: Vec<_> = new.into_iter().filter_map(read).collect();
            if new.is_empty() {
                break;
            }

            let (mut changes, now) = (Vec::new(), unix_now());
            for ((event, _), is_ours) in new.iter().zip(self.ask_redis(&new).await?) {
                if is_ours {
                    self.log(event);
                }
                changes.push((event.id.clone(), 0, is_ours.then_some(now)));
            }
            self.update(changes).await?;
        }
        Ok(())
    }

    /// Sends the events that are due. Without a webhook, they are done.
    pub async fn deliver(&self, webhook: Option<&Webhook>) -> anyhow::Result<()> {
        loop {
            let select = "SELECT id, body, attempts FROM events WHERE due BETWEEN 1 AND ? ORDER BY due LIMIT ?";
            let due: Vec<(String, String, u32)> =
                self.history.select(select, (unix_now(), SENT_AT_ONCE)).await?;
            if due.is_empty() {
                break;
            }
            let attempt = async |(id, body, attempts): (String, String, u32)| {
                let due = match webhook {
                    Some(webhook) => self.attempt(webhook, &id, &body, attempts).await,
                    None => None,
                };
                (id, attempts + 1, due)
            };
            self.update(join_all(due.into_iter().map(attempt)).await).await?;
        }
        Ok(())
    }

    /// Returns when to try again, if ever.
    async fn attempt(&self, webhook: &Webhook, id: &str, body: &str, attempts: u32) -> Option<i64> {
        let (cause, wait) = match webhook.send(id, body, clock::now()).await {
            Ok(status) if status.is_success() => {
                self.deliveries.with_label_values(&["delivered"]).inc();
                return None;
            }
            Ok(StatusCode::GONE) => ("it answered 410".into(), None),
            Ok(status) => {
                (format!("it answered {}", status.as_u16()), RETRY_AFTER.get(attempts as usize))
            }
            Err(error) => (format!("{error:#}"), RETRY_AFTER.get(attempts as usize)),
        };
        self.deliveries
            .with_label_values(&[if wait.is_some() { "failed" } else { "given_up" }])
            .inc();
        warn!(id, cause, retry_in_seconds = wait, "the webhook did not take an event");
        // The jitter keeps events that failed together from all coming back together.
        wait.map(|wait| unix_now() + wait + fastrand::i64(0..=wait / 10))
    }

    async fn ask_redis(&self, new: &[(Event, String)]) -> anyhow::Result<Vec<bool>> {
        let Some(redis) = &self.redis else { return Ok(vec![true; new.len()]) };
        let mut command = cmd("EVAL");
        command.arg(CLAIM).arg(new.len());
        for (event, _) in new {
            command.arg(redis.fleet_key(&format!("event:{}", event.id)));
        }
        for (event, claim) in new {
            command.arg(claim).arg((event.reset as i64 - unix_now()).max(0) + GRACE);
        }
        Ok(redis.fleet_query(&command).await?)
    }

    fn log(&self, Event { id, limit, tenant, user, threshold, used, capacity, reset }: &Event) {
        let (limit, tenant, user) =
            (&**limit, tenant.as_deref(), user.as_ref().map(&self.pseudonym));
        info!(id, limit, tenant, user, threshold, used, capacity, reset, "quota.threshold");
    }

    /// Takes each event's id, its attempts so far, and when it is next due.
    async fn update(&self, changes: Vec<(String, u32, Option<i64>)>) -> anyhow::Result<()> {
        let update = "UPDATE events SET attempts = ?2, due = ?3 WHERE id = ?1";
        let update_all = move |database: &Connection| {
            changes.into_iter().try_for_each(|change| database.execute(update, change).map(drop))
        };
        self.history.run(update_all).await
    }
}

fn insert(database: &Connection, events: &[Event], claim: &str) -> rusqlite::Result<()> {
    database
        .execute("DELETE FROM events WHERE window_end < ? AND due IS NULL", [unix_now() - GRACE])?;
    let mut insert = database.prepare("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, 0, 0)")?;
    for event in events {
        let body = serde_json::to_string(event).unwrap_or_default();
        insert.execute(params![event.id, body, event.reset as i64, claim])?;
    }
    Ok(())
}

fn unix_now() -> i64 {
    clock::now().unix_seconds() as i64
}
