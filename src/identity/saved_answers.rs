//! The lookup's answers in `history.db`, so that they stand if it is down at the next start.

use foldhash::HashMap;
use parking_lot::Mutex;
use rusqlite::{Connection, params};

use super::Claims;
use crate::history::History;
use crate::policy::ApiKeyId;

/// The answers that have changed since the last save. `None` is a key that is no longer good.
#[derive(Default)]
pub struct ChangedAnswers(pub Mutex<HashMap<ApiKeyId, Option<Claims>>>);

impl ChangedAnswers {
    /// Keeps the `most` that changed last. `source` stands for the endpoint.
    pub async fn save(
        &self,
        history: &History,
        source: [u8; 32],
        most: usize,
    ) -> anyhow::Result<()> {
        let changed = self.0.lock().clone();
        if changed.is_empty() {
            return Ok(());
        }
        let saved = history
            .run(move |database| write(database, &changed, source, most).map(|()| changed))
            .await?;
        self.0.lock().retain(|key, answer| saved.get(key) != Some(answer));
        Ok(())
    }
}

fn write(
    database: &Connection,
    changed: &HashMap<ApiKeyId, Option<Claims>>,
    source: [u8; 32],
    most: usize,
) -> rusqlite::Result<()> {
    for (ApiKeyId(key), answer) in changed {
        database.execute("DELETE FROM lookups WHERE key = ?", [key])?;
        if let Some(Claims { tenant, user, plan, billing_day }) = answer {
            let answer = serde_json::json!([tenant, user, plan, billing_day]).to_string();
            database
                .execute("INSERT INTO lookups VALUES (?, ?, ?)", params![key, source, answer])?;
        }
    }
    let last = "SELECT max(rowid) FROM lookups";
    database
        .execute(&format!("DELETE FROM lookups WHERE rowid <= ({last}) - ?"), [most as i64])
        .map(drop)
}

pub async fn read(history: &History, source: [u8; 32]) -> anyhow::Result<Vec<(ApiKeyId, Claims)>> {
    let select = "SELECT key, answer FROM lookups WHERE source = ?";
    let rows: Vec<([u8; 32], String)> = history.select(select, [source]).await?;
    let claims = |(key, answer): ([u8; 32], String)| {
        let texts: [serde_json::Value; 4] = serde_json::from_str(&answer).ok()?;
        Some((ApiKeyId(key), Claims::from_texts(texts.each_ref().map(super::json_name))))
    };
    Ok(rows.into_iter().filter_map(claims).collect())
}
