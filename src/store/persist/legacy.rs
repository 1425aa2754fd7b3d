//! Reads the `counts-*`, `overrides-*` and `fleet-*` files of the first release. They are deleted
//! once the database has what they held.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use flate2::read::GzDecoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::SavedMap;
use super::folder::{Service, hash};
use crate::algorithm::{Calendar, Check, Key, Share, Timestamp, Usage};
use crate::files;
use crate::store::replicated_map::keep_later;
use crate::store::{SavedTable, SharedStore};

/// Ten thousand overrides take about 10 MB at the very most.
const MAX_TEXT_BYTES: u64 = 64 << 20;
/// Room for about a hundred million keys.
const MAX_COUNTS_BYTES: u64 = 8 << 30;

/// Each is `None` unless the file exists.
pub struct LegacyFiles {
    pub counts: Option<PathBuf>,
    pub overrides: Option<PathBuf>,
    pub fleet: Option<PathBuf>,
}

impl LegacyFiles {
    pub fn of(state_dir: &Path, service: &Service) -> Self {
        let file = |kind, owner: &str| {
            Some(state_dir.join(format!("{kind}-{owner}"))).filter(|path| path.exists())
        };
        let (own, fleet) = (service.hash(), service.redis.as_deref().map(hash));
        Self {
            counts: file("counts", &own),
            overrides: file("overrides", fleet.as_ref().unwrap_or(&own)),
            fleet: fleet.and_then(|fleet| file("fleet", &fleet)),
        }
    }
}

/// Each line is a name and an entry, as a JSON array. The lines that can be read are kept.
pub fn read_overrides(path: &Path, overrides: &SavedMap) -> anyhow::Result<()> {
    let (bytes, mut damaged) = (files::read(path, MAX_TEXT_BYTES)?, 0);
    let lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let read = |line| serde_json::from_slice(line).inspect_err(|_| damaged += 1).ok();
    let unreadable = keep_later(overrides, lines.filter_map(read));
    ensure!(damaged + unreadable == 0, "{} of its lines cannot be read", damaged + unreadable);
    Ok(())
}

/// The file is one number.
pub fn read_fleet_size(path: &Path, fleet: &SavedMap) -> anyhow::Result<()> {
    let size: u32 = str::from_utf8(&files::read(path, MAX_TEXT_BYTES)?)?.trim().parse()?;
    fleet.set("size", &size);
    Ok(())
}

/// The file is gzip around postcard's encoding of the format number and each table as a list of
/// shards. With Redis, the instance's place in its fleet comes first, and there are four tables.
pub fn read_counts(path: &Path, store: &SharedStore, now: Timestamp) -> anyhow::Result<()> {
    let mut bytes = Vec::new();
    io::copy(&mut GzDecoder::new(File::open(path)?).take(MAX_COUNTS_BYTES), &mut bytes)?;
    let rest = &mut &bytes[..];
    let format: u32 = take(rest)?;
    ensure!(format == 1, "this version cannot read format {format}");

    match store.saved_tables()[..] {
        [(_, usage), (_, replies), (_, unflushed)] => {
            take::<Rank>(rest)?;
            read_table(rest, usage, now, Some::<Usage>)?;
            read_table(rest, replies, now, |(reply, ..): OldReply| Some(reply))?;
            // When each key was first seen, which nothing goes by any more.
            read_table(rest, replies, now, |_: Option<Timestamp>| None::<()>)?;
            read_table(rest, unflushed, now, |report: OldReport| {
                Some(report.map(|(check, (estimated, extra), _ban_vote, share)| {
                    (check, estimated.saturating_add(extra), share, Calendar::default())
                }))
            })
        }
        [(_, usage), ..] => read_table(rest, usage, now, Some::<Usage>),
        [] => Ok(()),
    }
}

type Rank = (u64, Share);
/// Today's fields, and then a hash of the request that Redis was asked about.
type OldReply = (([Timestamp; 4], u64), [u8; 3], u32, bool);
type OldReport = Option<(Check, (u64, u64), Option<Rank>, Share)>;

/// `convert` gives a value that encodes as today's does, or `None` to leave the key out.
fn read_table<Old: DeserializeOwned, New: Serialize>(
    rest: &mut &[u8],
    table: &dyn SavedTable,
    now: Timestamp,
    convert: impl Fn(Old) -> Option<New>,
) -> anyhow::Result<()> {
    for _shard in 0..take::<usize>(rest)? {
        for _ in 0..take::<usize>(rest)? {
            let (head, old): ((Key, Timestamp, f32), Old) = take(rest)?;
            if let Some(new) = convert(old) {
                table.restore(&postcard::to_stdvec(&(head, new))?, now)?;
            }
        }
    }
    Ok(())
}

fn take<T: DeserializeOwned>(rest: &mut &[u8]) -> postcard::Result<T> {
    let value;
    (value, *rest) = postcard::take_from_bytes(rest)?;
    Ok(value)
}
