//! Saves one table of keys as a log, in which a key's latest entry counts.
//!
//! A row for each key would rewrite a page of the file for each change. Appending writes only what
//! has changed. To keep the log short, the whole table is copied to its end a few shards at a time,
//! and then all that came before the copy is deleted.

use rusqlite::Result;

use super::database::Database;
use crate::algorithm::Timestamp;
use crate::store::table::SavedTable;

/// Entries are gathered into rows of about this size, which is also what a damaged byte can cost.
const ROW_BYTES: usize = 16 * 1024;
/// Compaction starts when the log has this many bytes beyond one and a half times its last copy.
const SLACK: usize = 512 * 1024;
/// It copies this many bytes for each that has changed, so that it outruns the changes.
const COPY_FACTOR: usize = 4;
const MIN_COPY: usize = 256 * 1024;

#[derive(Default)]
pub struct TableLog {
    /// In the database, outdated entries included.
    bytes: usize,
    /// The size of the last whole copy of the table.
    last_copy: usize,
    compaction: Option<Compaction>,
}

struct Compaction {
    /// An empty row that marks where the copy starts.
    first_row: i64,
    bytes_before: usize,
    copied: usize,
    next_shard: usize,
}

impl TableLog {
    /// How much of a restored log is outdated is not known, so it is taken to be nearly due.
    pub fn note_restored(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.last_copy = self.bytes * 2 / 3;
    }

    pub fn write_all(
        &mut self,
        database: &Database,
        (section, table): (&str, &dyn SavedTable),
        now: Timestamp,
    ) -> Result<()> {
        let mut rows = Rows { database, section, bytes: Vec::new() };
        for shard in 0..table.shards() {
            self.bytes += rows.add(|bytes| table.encode_all(shard, now, bytes))?;
        }
        self.last_copy = self.bytes;
        rows.flush()
    }

    pub fn write_changes(
        &mut self,
        database: &Database,
        (section, table): (&str, &dyn SavedTable),
        now: Timestamp,
    ) -> Result<()> {
        let mut rows = Rows { database, section, bytes: Vec::new() };
        let mut changed = 0;
        for shard in 0..table.shards() {
            changed += rows.add(|bytes| table.encode_changed(shard, bytes))?;
        }
        rows.flush()?;
        self.bytes += changed;

        if self.compaction.is_none() && self.bytes > self.last_copy * 3 / 2 + SLACK {
            let (first_row, bytes_before) = (database.append_counts(section, &[])?, self.bytes);
            self.compaction =
                Some(Compaction { first_row, bytes_before, copied: 0, next_shard: 0 });
        }
        let Some(compaction) = &mut self.compaction else { return Ok(()) };
        let enough = self.bytes + (changed * COPY_FACTOR).max(MIN_COPY);
        while self.bytes < enough && compaction.next_shard < table.shards() {
            let copied = rows.add(|bytes| table.encode_all(compaction.next_shard, now, bytes))?;
            self.bytes += copied;
            compaction.copied += copied;
            compaction.next_shard += 1;
        }
        rows.flush()?;

        if let Some(done) = self.compaction.take_if(|own| own.next_shard == table.shards()) {
            database.delete_counts_before(section, done.first_row)?;
            self.bytes -= done.bytes_before;
            self.last_copy = done.copied;
        }
        Ok(())
    }
}

struct Rows<'a> {
    database: &'a Database,
    section: &'a str,
    bytes: Vec<u8>,
}

impl Rows<'_> {
    /// Returns how many bytes `encode` has added.
    fn add(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> Result<usize> {
        let before = self.bytes.len();
        encode(&mut self.bytes);
        let added = self.bytes.len() - before;
        if self.bytes.len() >= ROW_BYTES {
            self.flush()?;
        }
        Ok(added)
    }

    fn flush(&mut self) -> Result<()> {
        if !self.bytes.is_empty() {
            self.database.append_counts(self.section, &self.bytes)?;
            self.bytes.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::slice;
    use std::time::Duration;

    use tempfile::NamedTempFile;

    use super::*;
    use crate::algorithm::{Algorithm, CallerKey, Check, Quota, Rate};
    use crate::store::MemoryStore;

    const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);
    const KEYS: u32 = 30_000;

    fn check(caller: u32, seconds: u64) -> Check {
        let rate = Rate::new(1000, Duration::from_secs(seconds)).unwrap();
        let caller = CallerKey(std::array::from_fn(|i| caller.to_le_bytes()[i % 4]));
        Check::new("a", caller, Quota::window(Algorithm::FixedWindow, rate).unwrap())
    }

    fn restored(database: &Database) -> MemoryStore {
        let memory = MemoryStore::new(KEYS as usize);
        assert!(
            database
                .read_counts(|record| memory.saved_table().restore(&record.value, NOW).unwrap())
        );
        memory
    }

    #[test]
    fn the_log_holds_every_change_and_stays_short_while_writing_only_a_few_times_the_changes() {
        let file = NamedTempFile::new().unwrap();
        let (database, memory) =
            (Database::create(file.path()).unwrap(), MemoryStore::new(KEYS as usize));
        let (table, mut log) = (memory.saved_table(), TableLog::default());
        let (mut random, mut compactions) = (fastrand::Rng::with_seed(7), 0);
        table.track_changes(true);
        for caller in 0..KEYS {
            memory.charge(&[check(caller, 86_400)], NOW);
        }
        log.write_changes(&database, ("counts", table), NOW).unwrap();

        let whole = log.bytes;
        for _ in 0..60 {
            for _ in 0..1500 {
                memory.charge(&[check(random.u32(..KEYS), 86_400)], NOW);
            }
            memory.forget(check(random.u32(..KEYS), 86_400).key());
            let before = log.bytes;
            database.transaction(|| log.write_changes(&database, ("counts", table), NOW)).unwrap();
            compactions += u32::from(log.bytes < before);
            assert!(log.bytes < before + whole / 3 && log.bytes < 4 * whole);
        }

        let copy = restored(&database);
        assert!((3..=6).contains(&compactions), "{compactions}");
        for check in (0..KEYS).map(|caller| check(caller, 86_400)) {
            assert_eq!(copy.peek(&check, NOW), memory.peek(&check, NOW));
        }
    }

    #[tokio::test]
    async fn a_reset_is_saved_though_its_key_is_swept_away_or_used_again_before_the_save() {
        let file = NamedTempFile::new().unwrap();
        let (database, memory) = (Database::create(file.path()).unwrap(), MemoryStore::new(10));
        let (table, mut log) = (memory.saved_table(), TableLog::default());
        let checks = [1, 2, 3].map(|caller| Check { cost: 5, ..check(caller, 86_400) });
        table.track_changes(true);
        memory.charge(&checks, NOW);
        log.write_changes(&database, ("counts", table), NOW).unwrap();

        checks[..2].iter().for_each(|check| memory.forget(check.key()));
        memory.sweep(NOW).await;
        memory.charge(&[check(2, 86_400)], NOW);
        log.write_changes(&database, ("counts", table), NOW).unwrap();

        let copy = restored(&database);
        assert_eq!(checks.map(|check| copy.peek(&check, NOW).remaining), [1000, 999, 995]);
    }

    #[test]
    fn one_long_sliding_log_that_changes_every_second_does_not_swell_the_file() {
        let file = NamedTempFile::new().unwrap();
        let (database, memory) = (Database::create(file.path()).unwrap(), MemoryStore::new(10));
        let (table, mut log) = (memory.saved_table(), TableLog::default());
        let rate = Rate::new(10_000, Duration::from_secs(3600)).unwrap();
        let quota = Quota::window(Algorithm::SlidingLog, rate).unwrap();
        table.track_changes(true);
        for nth in 0..10_000 {
            let now = NOW + Duration::from_millis(nth);
            memory.charge(&[Check::new("a", CallerKey([0; 12]), quota)], now);
            if nth % 100 == 0 {
                log.write_changes(&database, ("counts", table), now).unwrap();
            }
        }
        let size = file.path().metadata().unwrap().len();
        assert!((100_000..1_500_000).contains(&size), "{size}");
    }

    #[test]
    fn slots_and_keys_that_recover_within_seconds_are_not_saved() {
        let file = NamedTempFile::new().unwrap();
        let (database, memory) = (Database::create(file.path()).unwrap(), MemoryStore::new(10));
        memory.saved_table().track_changes(true);
        let slot = Check::new("b", CallerKey([0; 12]), Quota::concurrency(1).unwrap());
        for check in [&check(1, 5), &check(2, 10), &slot] {
            memory.charge(slice::from_ref(check), NOW);
        }
        TableLog::default()
            .write_changes(&database, ("counts", memory.saved_table()), NOW)
            .unwrap();
        let copy = restored(&database);
        assert_eq!(copy.saved_table().live_keys(NOW), 1);
        assert_eq!(copy.peek(&check(2, 10), NOW).remaining, 999);
    }
}
