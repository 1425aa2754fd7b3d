//! A small text file that follows a value in memory.

use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::{Shelf, is_missing};

#[derive(Default)]
pub struct StateFile {
    shelf: Shelf,
    kind: &'static str,
    /// What the file says, or soon will.
    text: Mutex<Arc<str>>,
    writing: Mutex<()>,
    failed: AtomicBool,
}

impl StateFile {
    pub fn open(shelf: Shelf, kind: &'static str) -> Arc<Self> {
        let text = shelf.path(kind).and_then(fs::read_to_string).unwrap_or_else(|cause| {
            if !is_missing(&cause) {
                warn!(%cause, "cannot restore the {kind} of the last run");
            }
            String::new()
        });
        Arc::new(Self { shelf, kind, text: Mutex::new(text.into()), ..Self::default() })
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
        let this = self.clone();
        spawn_blocking(move || {
            // Whichever write comes last has the latest text.
            let _turn = this.writing.lock();
            let text = this.text();
            let written = this.shelf.write(this.kind, |mut file| file.write_all(text.as_bytes()));
            if let (false, Err(cause)) = (this.failed.swap(written.is_err(), Relaxed), written) {
                warn!(%cause, "cannot save the {} for the next start; check state_dir", this.kind);
            }
        });
    }
}
