//! Batches of totals on their way to Redis.
//!
//! A batch is on disk before it is sent, never changes, and is deleted once Redis has confirmed it.
//! Redis notes the last id that it has added from each sender, so a batch can be sent again and
//! again, even by the next process, and still counts once.

use rusqlite::{Connection, Result, params};

use super::{Row, table};

/// Keeps one call from holding Redis for much more than a millisecond.
const BATCH_ROWS: usize = 250;
/// How much of what an outage has left is made into batches at once.
const BACKLOG_ROWS: u32 = 25_000;

#[derive(Clone, Debug)]
pub struct Batch {
    /// The process that made it.
    pub sender: String,
    /// Higher than that of any earlier batch. They have to be sent in this order.
    pub id: i64,
    pub rows: Vec<Row>,
}

/// While batches are waiting, new rows are added up, so that an outage does not fill the disk.
pub fn add(database: &Connection, sender: &str, mut rows: Vec<Row>) -> Result<()> {
    if database.prepare("SELECT 1 FROM usage_batches")?.exists([])? {
        return table::add(database, &rows);
    }
    rows.extend(table::take(database, BACKLOG_ROWS)?);
    for batch in rows.chunks(BATCH_ROWS) {
        // Postcard fails only on a sequence of unknown length.
        let batch = postcard::to_stdvec(batch).unwrap_or_default();
        database
            .execute("INSERT INTO usage_batches VALUES (NULL, ?, ?)", params![sender, batch])?;
    }
    Ok(())
}

/// In the order in which to send them.
pub fn waiting(database: &Connection) -> Result<Vec<Batch>> {
    let read = |row: &rusqlite::Row<'_>| {
        let rows = postcard::from_bytes(&row.get::<_, Vec<u8>>(2)?).unwrap_or_default();
        Ok(Batch { id: row.get(0)?, sender: row.get(1)?, rows })
    };
    database.prepare("SELECT * FROM usage_batches ORDER BY id")?.query_map([], read)?.collect()
}

/// Redis has confirmed every batch up to `id`.
pub fn confirm(database: &Connection, id: i64) -> Result<()> {
    database.execute("DELETE FROM usage_batches WHERE id <= ?", [id]).map(drop)
}
