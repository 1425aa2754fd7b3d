//! Overrides, blocks and resets: what an operator decrees, on its way to every instance.
//!
//! Each instance copies them from the store once a second, so requests never wait for them.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::info;

use super::Admin;
use super::api::{
    Block, Decree, ListDecrees, Numbers, Parts, Problem, RemoveOverride, SetOverride, Unblock, Who,
};
use super::description::Description;
use crate::algorithm::{Digest, Key, Timestamp, seconds_up};
use crate::config::{self, Parse, RateSpec};
use crate::engine::Overrides;
use crate::policy::{Allowance, Limit, Subject};
use crate::proxy::Snapshot;
use crate::store::{Board, Note, Notes, Store, Unavailable};

const MAX_REASON: usize = 500;
/// Long enough for every instance that can reach Redis to hear of a reset.
const RESET_NOTICE: Duration = Duration::from_secs(60);

/// A stored format. The tag is its version: a later release can add to these, and must read them.
#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Record {
    #[serde(rename = "decree-1")]
    Decree { who: Who, limit: Option<String>, numbers: Option<Numbers>, reason: String },
    /// Counter ids and callers whose usage each instance is to forget.
    #[serde(rename = "reset-1")]
    Reset { keys: Vec<([u8; 8], [u8; 12])> },
}

pub struct Decrees {
    store: Store,
    board: Board,
    /// The notes that are in force, and the digest of the config that they were read against.
    applied: Mutex<(Arc<Notes>, String)>,
}

impl Decrees {
    pub fn new(store: Store) -> Self {
        Self { board: Board::new(store.clone(), "overrides"), store, applied: Mutex::default() }
    }

    pub async fn sync(&self, snapshot: &Snapshot) -> Result<(), Unavailable> {
        let refreshed = self.board.refresh().await;
        self.apply(snapshot);
        refreshed
    }

    pub fn all(&self) -> Vec<Decree> {
        self.board.notes().values().filter_map(decree).collect()
    }

    pub async fn announce_reset(&self, keys: Vec<Key>, snapshot: &Snapshot) -> Result<(), Problem> {
        let keys = keys.iter().map(|key| (key.counter, key.caller.0)).collect();
        self.change(
            &format!("reset {:016x}", fastrand::u64(..)),
            &Record::Reset { keys },
            RESET_NOTICE,
            snapshot,
        )
        .await
    }

    async fn change(
        &self,
        name: &str,
        record: &Record,
        span: Duration,
        snapshot: &Snapshot,
    ) -> Result<(), Problem> {
        // If Redis has lost the board, it has to be put back before it is begun anew.
        self.board.refresh().await?;
        self.board
            .pin(name, &serde_json::to_string(record).map_err(Problem::invalid)?, span)
            .await?;
        self.apply(snapshot);
        Ok(())
    }

    fn apply(&self, Snapshot { rules, tuning, .. }: &Snapshot) {
        let (notes, applied) = (self.board.notes(), &mut *self.applied.lock());
        if Arc::ptr_eq(&notes, &applied.0) && applied.1 == rules.digest {
            return;
        }
        let mut overrides = Overrides::default();
        for (name, note) in notes.iter() {
            match serde_json::from_str(&note.text) {
                Ok(Record::Decree { who: Who(subject), limit: None, .. }) => {
                    overrides.blocked.insert(subject);
                }
                // One whose limit has gone, or changed its kind, waits for it to come back.
                Ok(Record::Decree {
                    who: Who(subject),
                    limit: Some(limit),
                    numbers: Some(numbers),
                    ..
                }) => {
                    if let Some(limit) = rules.policy.limit(&limit)
                        && let Ok(allowance) = allowance(limit, &numbers)
                    {
                        overrides
                            .numbers
                            .entry(limit.counter.id())
                            .or_default()
                            .insert(subject, allowance);
                    }
                }
                Ok(Record::Reset { keys }) if !applied.0.contains_key(name) => {
                    keys.into_iter().for_each(|(counter, caller)| {
                        self.store.forget(Key { counter, caller: Digest(caller) })
                    });
                }
                _ => {}
            }
        }
        tuning.set_overrides(overrides);
        *applied = (notes, rules.digest.clone());
    }
}

fn decree(note: &Note) -> Option<Decree> {
    let Record::Decree { who, limit, numbers, reason } = serde_json::from_str(&note.text).ok()?
    else {
        return None;
    };
    Some(Decree {
        who,
        limit,
        numbers,
        reason,
        expires: seconds_up(note.expires.since(Timestamp::EPOCH)),
    })
}

/// A caller has one block, and one override for each limit.
fn name_of(who: &Who, limit: Option<&str>) -> String {
    serde_json::json!([who, limit]).to_string()
}

fn allowance(limit: &Limit, numbers: &Numbers) -> Result<Allowance, String> {
    let rate = numbers.rate.as_deref().map(RateSpec::parse).transpose()?;
    let counted = matches!(rate, Some(RateSpec::Limited { .. }));
    let queue =
        limit.allowances.own.quota().map(|own| own.queue() as u32).filter(|&it| counted && it > 0);
    config::quota(limit.algorithm, rate, numbers.burst, queue, numbers.concurrency)
        .map_err(|(_, message)| message)
}

impl Admin {
    pub(super) async fn list(&self, _: ListDecrees) -> Result<Vec<Decree>, Problem> {
        // During an outage, our copy is what is in force.
        let _ = self.decrees.sync(&self.proxy.snapshot()).await;
        Ok(self.decrees.all())
    }

    pub(super) async fn set_override(&self, request: SetOverride) -> Result<Decree, Problem> {
        let (SetOverride { who, limit, numbers, duration, reason }, snapshot) =
            (request, self.proxy.snapshot());
        let named = super::callers::limit_named(&snapshot, &limit)?;
        let given = allowance(named, &numbers).map_err(Problem::invalid)?;
        if given.quota().is_some_and(|quota| quota.capacity() < named.costs.max()) {
            return Err(Problem::invalid(format!(
                "a request can cost {}, which is more than this allows",
                named.costs.max()
            )));
        }
        let described = Description::new(&snapshot.rules.identifier, &who.0, &Parts::new(), None)?;
        if !described.can_be_singled_out(&who.0, named) {
            return Err(Problem::invalid(format!(
                "`{limit}` is keyed on {}, so it cannot treat {} differently",
                named.key, who.0
            )));
        }
        // A window's count means nothing in a window of another length, and would be lost.
        let usual = named
            .allowances
            .of(&described.caller)
            .0
            .quota()
            .filter(|_| !named.algorithm.is_bucket());
        if let Some((usual, given)) = usual.zip(given.quota())
            && usual.rate().period_in_words() != given.rate().period_in_words()
        {
            return Err(Problem::invalid(format!(
                "`{limit}` counts per {}, so give the rate for that period",
                usual.rate().period_in_words()
            )));
        }
        self.decree(who, Some((limit, numbers)), &duration, reason).await
    }

    pub(super) async fn block(
        &self,
        Block { who, duration, reason }: Block,
    ) -> Result<Decree, Problem> {
        self.decree(who, None, &duration, reason).await
    }

    pub(super) async fn remove_override(
        &self,
        RemoveOverride { who, limit }: RemoveOverride,
    ) -> Result<Vec<Decree>, Problem> {
        self.revoke(&who, "override", |decree| {
            decree.limit.is_some() && (limit.is_none() || decree.limit == limit)
        })
        .await
    }

    pub(super) async fn unblock(&self, Unblock { who }: Unblock) -> Result<Vec<Decree>, Problem> {
        self.revoke(&who, "block", |decree| decree.limit.is_none()).await
    }

    async fn decree(
        &self,
        who: Who,
        numbers: Option<(String, Numbers)>,
        duration: &str,
        reason: String,
    ) -> Result<Decree, Problem> {
        let identifier = &self.proxy.snapshot().rules.identifier;
        let possible = match who.0 {
            Subject::Tenant(_) => identifier.names_tenants(),
            Subject::User(_) => identifier.names_users(),
            Subject::Ip(_) | Subject::ApiKey(_) => true,
        };
        if !possible {
            return Err(Problem::invalid(format!("nothing in the config can identify {}", who.0)));
        }
        let span = Duration::parse(duration).map_err(Problem::invalid)?;
        if reason.trim().is_empty() || reason.len() > MAX_REASON {
            return Err(Problem::invalid(format!("give a reason, of up to {MAX_REASON} bytes")));
        }
        let (limit, numbers) = numbers.unzip();
        let name = name_of(&who, limit.as_deref());
        let record = Record::Decree {
            who: who.clone(),
            limit: limit.clone(),
            numbers: numbers.clone(),
            reason: reason.clone(),
        };
        self.decrees.change(&name, &record, span, &self.proxy.snapshot()).await?;

        let (what, given) =
            (if limit.is_some() { "an override" } else { "a block" }, numbers.as_ref());
        let (rate, burst, concurrency) = (
            given.and_then(|it| it.rate.as_deref()),
            given.and_then(|it| it.burst),
            given.and_then(|it| it.concurrency),
        );
        info!(
            who = self.metrics.pseudonym(&who.0),
            limit, rate, burst, concurrency, duration, reason, "an operator set {what}"
        );
        let expires = seconds_up((crate::clock::now() + span).since(Timestamp::EPOCH));
        Ok(Decree { who, limit, numbers, reason, expires })
    }

    async fn revoke(
        &self,
        who: &Who,
        what: &str,
        wanted: impl Fn(&Decree) -> bool,
    ) -> Result<Vec<Decree>, Problem> {
        let snapshot = self.proxy.snapshot();
        self.decrees.sync(&snapshot).await?;
        let mut ended = self.decrees.all();
        ended.retain(|decree| decree.who == *who && wanted(decree));
        if ended.is_empty() {
            return Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("{} has no such {what}", who.0),
            ));
        }
        for Decree { limit, .. } in &ended {
            self.decrees.board.pin(&name_of(who, limit.as_deref()), "", Duration::ZERO).await?;
            self.decrees.apply(&snapshot);
            info!(who = self.metrics.pseudonym(&who.0), limit, "an operator ended the {what}");
        }
        Ok(ended)
    }
}
