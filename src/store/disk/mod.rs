//! What is kept in `state_dir` for the next start.
//!
//! `state_file.rs` is for a little text that is saved whenever it changes, and `counts.rs` for the
//! tables, which are saved at the stop.

mod counts;
mod state_file;

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

pub use self::counts::Counts;
pub(super) use self::counts::{Reader, Writer};
pub(super) use self::state_file::StateFile;

/// The files of one owner: a fleet, or an instance.
#[derive(Clone, Default)]
pub struct Shelf {
    /// `None` if the config names none, and there is no home folder.
    folder: Option<PathBuf>,
    owner: String,
}

impl Shelf {
    pub fn new(folder: Option<&Path>, owner: &str) -> Self {
        let owner = hex::encode(&Sha256::digest(owner)[..8]);
        Self { folder: folder.map(Path::to_path_buf), owner }
    }

    fn path(&self, kind: &str) -> io::Result<PathBuf> {
        let homeless = || io::Error::new(ErrorKind::NotFound, "there is no home folder");
        Ok(self.folder.as_ref().ok_or_else(homeless)?.join(format!("{kind}-{}", self.owner)))
    }

    fn try_writing(&self) -> io::Result<()> {
        let kind = format!("trial-{:x}", fastrand::u64(..));
        self.write(&kind, |_| Ok(()))?;
        fs::remove_file(self.path(&kind)?)
    }

    /// All at once, since others may be reading the file. It is private, since it may name callers.
    fn write(&self, kind: &str, fill: impl FnOnce(File) -> io::Result<()>) -> io::Result<()> {
        let path = self.path(kind)?;
        self.folder.iter().try_for_each(fs::create_dir_all)?;
        let draft = path.with_extension(format!("{:x}", fastrand::u64(..)));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        let written = fill(file).and_then(|()| fs::rename(&draft, path));
        written.inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}

fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
