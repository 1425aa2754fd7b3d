//! Notes that expire, which the whole fleet can read: overrides, and each instance's report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::cmd;

use super::{Store, Unavailable};
use crate::algorithm::Timestamp;
use crate::clock;

const SCRIPT: &str = include_str!("../../lua/board.lua");
const MAX_NOTES: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub text: Arc<str>,
    /// By our clock.
    pub expires: Timestamp,
}

impl Note {
    /// `stored` is its expiry, in milliseconds like `redis_now`, then a space and its text.
    fn read(stored: &str, redis_now: u64, now: Timestamp) -> Option<Self> {
        let (expires, text) = stored.split_once(' ')?;
        let left = expires.parse::<u64>().ok()?.saturating_sub(redis_now);
        Some(Self { text: text.into(), expires: now + Duration::from_millis(left) })
    }
}

pub type Notes = BTreeMap<String, Note>;

/// Keeps a copy, which stands while Redis is away, and is put back if Redis has lost its own or gone
/// back to an earlier one.
pub struct Board {
    store: Store,
    name: &'static str,
    copy: Mutex<Replica>,
}

#[derive(Default)]
struct Replica {
    stamp: String,
    notes: Arc<Notes>,
}

impl Board {
    pub fn new(store: Store, name: &'static str) -> Self {
        Self { store, name, copy: Mutex::default() }
    }

    /// As of the last [`Self::refresh`]. It is the same `Arc` until something changes.
    pub fn notes(&self) -> Arc<Notes> {
        let (mut copy, now) = (self.copy.lock(), clock::now());
        if copy.notes.values().any(|note| note.expires <= now) {
            Arc::make_mut(&mut copy.notes).retain(|_, note| note.expires > now);
        }
        copy.notes.clone()
    }

    /// A `span` of zero takes the note down.
    pub async fn pin(&self, name: &str, text: &str, span: Duration) -> Result<(), Unavailable> {
        if let Store::Redis(_) = self.store {
            self.write("pin", [(name, text, span)]).await?;
        } else if !span.is_zero()
            && self.notes().len() >= MAX_NOTES
            && !self.notes().contains_key(name)
        {
            return Err(Unavailable("there are too many already".into()));
        }
        let note = Note { text: text.into(), expires: clock::now() + span };
        Arc::make_mut(&mut self.copy.lock().notes).insert(name.into(), note);
        Ok(())
    }

    pub async fn refresh(&self) -> Result<(), Unavailable> {
        let Store::Redis(client) = &self.store else { return Ok(()) };
        let seen = self.copy.lock().stamp.clone();
        let mut command = cmd("EVAL");
        command.arg(SCRIPT).arg(1).arg(client.fleet_key(self.name)).arg("read").arg(&seen);
        let (redis_now, is_behind, stamp, fields): (u64, bool, String, BTreeMap<String, String>) =
            client.fleet_query(&command).await?;

        let (now, notes) = (clock::now(), self.notes());
        if is_behind {
            // A board that has run out is not begun again.
            if stamp.is_empty() && notes.is_empty() {
                return Ok(());
            }
            let notes =
                notes.iter().map(|(name, note)| (&**name, &*note.text, note.expires.since(now)));
            return self.write("restore", notes).await;
        }

        if stamp != seen {
            let read =
                |(name, value): (String, String)| Some((name, Note::read(&value, redis_now, now)?));
            let notes = Arc::new(fields.into_iter().filter_map(read).collect());
            *self.copy.lock() = Replica { stamp, notes };
        }
        Ok(())
    }

    async fn write<'a>(
        &self,
        operation: &str,
        notes: impl IntoIterator<Item = (&'a str, &'a str, Duration)>,
    ) -> Result<(), Unavailable> {
        let Store::Redis(client) = &self.store else { return Ok(()) };
        let mut command = cmd("EVAL");
        command.arg(SCRIPT).arg(1).arg(client.fleet_key(self.name));
        command.arg(operation).arg(&self.copy.lock().stamp).arg(MAX_NOTES);
        for (name, text, span) in notes {
            command.arg(name).arg(span.as_millis() as u64).arg(text);
        }
        client.fleet_query(&command).await
    }
}
