//! A small file in `state_dir`, for a start at which Redis cannot be asked.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::Settings;

#[derive(Default)]
pub struct StateFile {
    path: Option<PathBuf>,
    /// What the file says, or soon will.
    text: Mutex<Arc<str>>,
    writing: Mutex<()>,
    failed: AtomicBool,
}

impl StateFile {
    /// Each Redis and prefix has its own. One that cannot be read says no more than a missing one.
    pub fn open(settings: &Settings, kind: &str) -> Arc<Self> {
        let fleet = format!("{} {} {}", settings.servers, settings.login.db, settings.prefix);
        let name = format!("{kind}-{}", hex::encode(&Sha256::digest(fleet)[..8]));
        let path = settings.state_dir.as_ref().map(|folder| folder.join(name));
        let text = path.as_ref().and_then(|path| fs::read_to_string(path).ok());
        Arc::new(Self {
            path,
            text: Mutex::new(text.unwrap_or_default().into()),
            ..Self::default()
        })
    }

    pub fn text(&self) -> Arc<str> {
        self.text.lock().clone()
    }

    /// Returns at once, so that a slow disk holds up nothing.
    pub fn save(self: &Arc<Self>, text: &str) {
        if *std::mem::replace(&mut *self.text.lock(), text.into()) != *text {
            self.write_soon();
        }
    }

    /// Tries again if the last write failed.
    pub fn mend(self: &Arc<Self>) {
        if self.failed.load(Relaxed) {
            self.write_soon();
        }
    }

    fn write_soon(self: &Arc<Self>) {
        let file = self.clone();
        spawn_blocking(move || {
            // Whichever write comes last has the latest text.
            let _turn = file.writing.lock();
            let path =
                file.path.as_ref().ok_or_else(|| io::Error::other("there is no home folder"));
            let written = path.and_then(|path| write(path, &file.text()));
            if let (false, Err(cause)) = (file.failed.swap(written.is_err(), Relaxed), written) {
                warn!(%cause, "cannot save what a start without Redis needs; set redis.state_dir");
            }
        });
    }
}

/// All at once, since other instances on this host share the file. It may name callers.
fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = path.with_extension(format!("{:x}", fastrand::u64(..)));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(text.as_bytes()).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
