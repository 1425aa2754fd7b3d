//! The SQLite file. It has rows of encoded keys in `counts`, and named texts in `items`.
//!
//! SQLite does not notice a changed byte inside a value, so each row carries a checksum. A row that
//! fails it is skipped, and the rest is still read.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Result, Row, params};

/// The encoding of keys names no fields, so any change to a saved type is a new format.
const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE counts (id INTEGER PRIMARY KEY, section, name, checksum, value);
    CREATE TABLE items (section, name, checksum, value, UNIQUE (section, name));";
/// Another instance may be reading the file as it starts.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Database(Connection);

pub struct Record {
    id: i64,
    pub section: String,
    pub name: String,
    pub value: Vec<u8>,
}

impl Record {
    fn read(row: &Row<'_>) -> Option<Self> {
        let (id, section, name, sum, value): (_, String, String, u32, Vec<u8>) =
            row.try_into().ok()?;
        (checksum(&section, &name, &value) == sum).then_some(Self { id, section, name, value })
    }
}

fn checksum(section: &str, name: &str, value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    [section.as_bytes(), name.as_bytes(), value].iter().for_each(|bytes| hasher.update(bytes));
    hasher.finalize()
}

impl Database {
    /// A file that cannot be written is opened for reading.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let database = Self::connect(path)?;
        let format: u32 = database.0.pragma_query_value(None, "user_version", |row| row.get(0))?;
        anyhow::ensure!(format == FORMAT, "this version cannot read format {format}");
        Ok(database)
    }

    /// `path` is an empty file.
    pub fn create(path: &Path) -> Result<Self> {
        let database = Self::connect(path)?;
        database
            .0
            .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"))?;
        Ok(database)
    }

    fn connect(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // With a write-ahead log, the file could not be read from a read-only folder.
        connection.execute_batch("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL")?;
        // Rows are only appended, so the default cache of 2 MB would hold nothing that is read again.
        connection.execute_batch("PRAGMA cache_size = 32")?;
        Ok(Self(connection))
    }

    /// Whether the file's own structure is sound. This reads all of it.
    pub fn is_sound(&self) -> bool {
        let found = self.0.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
        found.is_ok_and(|found| found == "ok")
    }

    /// From the oldest row to the newest. Returns whether all could be read.
    pub fn read_counts(&self, each: impl FnMut(Record)) -> bool {
        self.read("counts", each)
    }

    /// Returns whether all could be read.
    pub fn read_items(&self, each: impl FnMut(Record)) -> bool {
        self.read("items", each)
    }

    fn read(&self, table: &str, mut each: impl FnMut(Record)) -> bool {
        let mut last = i64::MIN;
        let forwards = self.scan(table, "ASC", |record| {
            last = record.id;
            each(record);
        });
        forwards.unwrap_or_else(|_| {
            // A damaged page ends the scan, so the rows behind it are reached from the other end.
            let mut rest = Vec::new();
            let _ = self.scan(table, "DESC", |record| rest.push(record));
            rest.into_iter().rev().filter(|record| record.id > last).for_each(each);
            false
        })
    }

    fn scan(&self, table: &str, order: &str, mut each: impl FnMut(Record)) -> Result<bool> {
        let columns = "rowid, section, name, checksum, value";
        let mut query =
            self.0.prepare(&format!("SELECT {columns} FROM {table} ORDER BY 1 {order}"))?;
        let (mut rows, mut is_whole) = (query.query([])?, true);
        while let Some(row) = rows.next()? {
            is_whole &= Record::read(row).map(&mut each).is_some();
        }
        Ok(is_whole)
    }

    /// All of `write` reaches the disk, or none. If it writes nothing, the disk is not touched.
    pub fn transaction(&self, write: impl FnOnce() -> Result<()>) -> Result<()> {
        let transaction = self.0.unchecked_transaction()?;
        write()?;
        transaction.commit()
    }

    /// Returns the row's id, which is higher than that of any other row there is.
    pub fn append_counts(&self, section: &str, value: &[u8]) -> Result<i64> {
        let insert = "INSERT INTO counts (section, name, checksum, value) VALUES (?, '', ?, ?)";
        self.0.execute(insert, params![section, checksum(section, "", value), value])?;
        Ok(self.0.last_insert_rowid())
    }

    pub fn delete_counts_before(&self, section: &str, id: i64) -> Result<()> {
        self.0.execute("DELETE FROM counts WHERE section = ? AND id < ?", params![section, id])?;
        Ok(())
    }

    pub fn set_item(&self, section: &str, name: &str, value: &str) -> Result<()> {
        let (value, insert) = (value.as_bytes(), "REPLACE INTO items VALUES (?, ?, ?, ?)");
        self.0.execute(insert, params![section, name, checksum(section, name, value), value])?;
        Ok(())
    }

    pub fn delete_items(&self, section: &str) -> Result<()> {
        self.0.execute("DELETE FROM items WHERE section = ?", [section]).map(drop)
    }

    pub fn delete_item(&self, section: &str, name: &str) -> Result<()> {
        self.0.execute("DELETE FROM items WHERE section = ? AND name = ?", [section, name])?;
        Ok(())
    }
}
