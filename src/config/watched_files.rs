//! The files that a config was read from, and whether they still say the same.
//!
//! Editors and Kubernetes replace a file rather than write to it, so content is compared. A file is
//! read for that only when its metadata has changed.

use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::quality::FixedState;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::{clock, files};

/// Some file systems keep times to the second or two, so a file this new can change and look the same.
const SETTLED_SECONDS: u64 = 3;

/// Records every file that is asked for, even by a load that then fails.
#[derive(Default)]
pub struct WatchedFiles {
    read: Mutex<Vec<WatchedFile>>,
    /// Of the values in the TOML files.
    pub(super) meaning: Mutex<Sha256>,
}

struct WatchedFile {
    path: PathBuf,
    max_bytes: u64,
    fingerprint: Option<u64>,
    /// As it was when the content last had that fingerprint.
    metadata: Option<Metadata>,
}

/// The device, the inode, the length, and the seconds and nanoseconds of the last change.
type Metadata = (u64, u64, u64, i64, i64);

impl WatchedFiles {
    /// For the config, and for each file that it names but the tenants file.
    pub(super) const MAX_BYTES: u64 = 32 << 20;

    pub(super) fn read(&self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let (metadata, content) = (settled_metadata(path), files::read(path, max_bytes));
        self.read.lock().push(WatchedFile {
            path: path.into(),
            max_bytes,
            fingerprint: fingerprint(&content),
            metadata,
        });
        content
    }

    /// Equal on instances whose configs say the same.
    pub(super) fn digest(&self) -> String {
        hex::encode(&self.meaning.lock().clone().finalize()[..6])
    }

    /// Something that stands for the files' present content, if that is not what was read.
    pub fn change(&self) -> Option<impl Eq + use<>> {
        let mut read = self.read.lock();
        let now: Vec<_> = read.iter_mut().map(WatchedFile::present_fingerprint).collect();
        read.iter().map(|file| &file.fingerprint).ne(&now).then_some(now)
    }
}

impl WatchedFile {
    fn present_fingerprint(&mut self) -> Option<u64> {
        let metadata = settled_metadata(&self.path);
        if metadata.is_some() && metadata == self.metadata {
            return self.fingerprint;
        }
        let present = fingerprint(&files::read(&self.path, self.max_bytes));
        self.metadata = metadata.filter(|_| present == self.fingerprint);
        present
    }
}

fn settled_metadata(path: &Path) -> Option<Metadata> {
    let own = path.metadata().ok()?;
    let is_settled = clock::now().unix_seconds().abs_diff(own.ctime() as u64) >= SETTLED_SECONDS;
    is_settled.then(|| (own.dev(), own.ino(), own.len(), own.ctime(), own.ctime_nsec()))
}

fn fingerprint(content: &io::Result<Vec<u8>>) -> Option<u64> {
    content.as_ref().ok().map(|content| FixedState::default().hash_one(content))
}
