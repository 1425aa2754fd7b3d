//! `history.db`: the SQLite file with recorded usage, events, the audit and the lookup's answers.
//!
//! It is apart from the saved counts, because a process that is draining goes on writing here
//! after it has handed those to its successor. The file is made when it is first needed.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, Params, Row, TransactionBehavior};
use tracing::warn;

/// This is a stored format.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS usage (day, bucket, name, requests, refused, units,
        PRIMARY KEY (day, bucket, name)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS usage_batches (id INTEGER PRIMARY KEY AUTOINCREMENT, sender, rows);
    CREATE TABLE IF NOT EXISTS events (id PRIMARY KEY, body, window_end, claim, attempts, due);
    CREATE INDEX IF NOT EXISTS events_due ON events (due) WHERE due IS NOT NULL;
    CREATE INDEX IF NOT EXISTS events_end ON events (window_end);
    CREATE TABLE IF NOT EXISTS lookups (key UNIQUE, source, answer);
    CREATE TABLE IF NOT EXISTS audit (id INTEGER PRIMARY KEY, time, entry);";
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct History(Arc<Inner>);

struct Inner {
    /// `None` keeps it in memory.
    path: Option<PathBuf>,
    /// Whether all that has to last goes on to Redis.
    has_redis: bool,
    connection: Mutex<Option<Connection>>,
    is_in_use: AtomicBool,
    cannot_open: Mutex<Option<String>>,
    last_failure: Mutex<Option<String>>,
}

impl History {
    pub fn new(folder: Option<&Path>, has_redis: bool) -> Self {
        let path = folder.map(|folder| folder.join("history.db"));
        Self(Arc::new(Inner {
            is_in_use: path.as_deref().is_some_and(Path::exists).into(),
            path,
            has_redis,
            connection: Mutex::default(),
            cannot_open: Mutex::default(),
            last_failure: Mutex::default(),
        }))
    }

    /// If not, there is nothing to read.
    pub fn is_in_use(&self) -> bool {
        self.0.is_in_use.load(Relaxed)
    }

    /// Why what is written now may be lost.
    pub fn failure(&self) -> Option<String> {
        self.0.cannot_open.lock().clone().or_else(|| self.0.last_failure.lock().clone())
    }

    /// Runs `work` as one transaction, on a thread that may block.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let history = self.clone();
        Ok(tokio::task::spawn_blocking(move || history.run_here(work)).await??)
    }

    /// The rows of a query. A history that is not in use has none, and is not created for this.
    pub async fn select<T>(
        &self,
        query: &'static str,
        params: impl Params + Send + 'static,
    ) -> anyhow::Result<Vec<T>>
    where
        T: for<'r> TryFrom<&'r Row<'r>, Error = rusqlite::Error> + Send + 'static,
    {
        if !self.is_in_use() {
            return Ok(Vec::new());
        }
        let select = move |database: &Connection| {
            database.prepare(query)?.query_map(params, |row| row.try_into())?.collect()
        };
        self.run(select).await
    }

    /// [`Self::run`] on this thread.
    pub fn run_here<T>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        let mut open = self.0.connection.lock();
        let connection = match &mut *open {
            Some(connection) => connection,
            None => open.insert(self.open()?),
        };
        let (changes, behavior) = (connection.total_changes(), TransactionBehavior::Immediate);
        let result = connection.transaction_with_behavior(behavior).and_then(|transaction| {
            let result = work(&transaction)?;
            transaction.commit().map(|()| result)
        });
        // Reading works on a full disk too, so only a write shows that a failure is over.
        if result.is_err() || connection.total_changes() != changes {
            *self.0.last_failure.lock() = result.as_ref().err().map(ToString::to_string);
        }
        result
    }

    /// A file that cannot be used is no reason to keep usage from Redis. Without Redis, the file
    /// is where usage belongs, so that waits and the next call tries again.
    fn open(&self) -> rusqlite::Result<Connection> {
        self.0.is_in_use.store(true, Relaxed);
        if let Some(path) = &self.0.path {
            let opened = open_file(path);
            let problem = opened.as_ref().err().map(|cause| format!("{}: {cause}", path.display()));
            let was_known = std::mem::replace(&mut *self.0.cannot_open.lock(), problem).is_some();
            match opened {
                Ok(connection) => return Ok(connection),
                Err(cause) if !was_known => {
                    warn!(path = %path.display(), %cause, "cannot open the history")
                }
                Err(_) => {}
            }
            if !self.0.has_redis {
                return Err(rusqlite::Error::InvalidPath(path.clone()));
            }
        }
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(SCHEMA).map(|()| connection)
    }
}

fn open_file(path: &Path) -> anyhow::Result<Connection> {
    // It names callers, so it is for its owner alone.
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = TRUNCATE; BEGIN IMMEDIATE; {SCHEMA} COMMIT"
    ))?;
    Ok(connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_redis_a_file_that_could_not_be_opened_is_tried_again() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("later");
        let history = History::new(Some(&folder), false);
        assert!(history.run_here(|_| Ok(())).is_err() && history.failure().is_some());
        std::fs::create_dir(&folder).unwrap();
        assert!(history.run_here(|_| Ok(())).is_ok() && history.failure().is_none());
        assert!(folder.join("history.db").exists());
    }
}
