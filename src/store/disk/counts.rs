//! Carries an instance's tables over a restart, which would otherwise refill every allowance.
//!
//! The file is [`FORMAT`] and then the tables in postcard's encoding, a shard at a time. It is
//! wrapped in gzip for the checksum alone: digests do not compress.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::time::SystemTime;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::{info, warn};

use super::{Shelf, is_missing};
use crate::algorithm::Timestamp;
use crate::store::Backend;

const KIND: &str = "counts";
/// The encoding names no fields, so any change to a saved type is a new format.
const FORMAT: u32 = 1;
/// Room for the longest text in the file, which is a limit's name.
const SCRATCH: usize = 256;

pub struct Writer(GzEncoder<File>);

impl Writer {
    pub fn put(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.0.write_all(&postcard::to_stdvec(value).map_err(io::Error::other)?)
    }
}

pub struct Reader(BufReader<GzDecoder<File>>);

impl Reader {
    /// Reads the file through first, so that nothing is taken from a damaged one.
    fn verified(mut file: File) -> io::Result<Self> {
        io::copy(&mut GzDecoder::new(&file), &mut io::sink())?;
        file.rewind()?;
        let mut reader = Self(BufReader::new(GzDecoder::new(file)));
        match reader.take()? {
            FORMAT => Ok(reader),
            other => Err(io::Error::other(format!("this version cannot read format {other}"))),
        }
    }

    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let scratch = &mut [0; SCRATCH];
        Ok(postcard::from_io((&mut self.0, scratch)).map_err(io::Error::other)?.0)
    }
}

pub struct Counts {
    backend: Backend,
    shelf: Shelf,
    /// When our file was written, which tells it from a successor's.
    saved: Mutex<Option<SystemTime>>,
}

impl Counts {
    pub fn new(backend: Backend, shelf: Shelf) -> Self {
        Self { backend, shelf, saved: Mutex::default() }
    }

    /// Does nothing once a successor has taken what an earlier call saved.
    pub fn save(&self) {
        let written = || self.shelf.path(KIND).and_then(|path| path.metadata()?.modified()).ok();
        let saved = &mut *self.saved.lock();
        let is_taken = saved.is_some() && *saved != written();
        let is_empty = match &self.backend {
            Backend::Memory(memory) => memory.is_empty(),
            Backend::Redis(shared) => shared.is_empty(),
        };
        if is_taken || is_empty {
            return;
        }
        match self.shelf.write(KIND, |file| self.write(file)) {
            Ok(()) => *saved = written(),
            Err(cause) => {
                warn!(%cause, "cannot save the counts for the next start; check state_dir")
            }
        }
    }

    /// For before the first request. A file that cannot be read is no reason not to serve.
    pub fn restore(&self, now: Timestamp) {
        match self.read(now) {
            Ok(()) => info!("restored the counts of the last run"),
            Err(cause) if is_missing(&cause) => {}
            Err(cause) => warn!(%cause, "cannot restore the counts of the last run"),
        }
        // At the stop it would be too late to say.
        if let Err(cause) = self.shelf.try_writing() {
            warn!(%cause, "cannot write to state_dir, so a restart will lose what Redis does not hold");
        }
    }

    fn write(&self, file: File) -> io::Result<()> {
        let mut writer = Writer(GzEncoder::new(file, Compression::none()));
        writer.put(&FORMAT)?;
        match &self.backend {
            Backend::Memory(memory) => memory.save(&mut writer)?,
            Backend::Redis(shared) => shared.save(&mut writer)?,
        }
        writer.0.try_finish()
    }

    fn read(&self, now: Timestamp) -> io::Result<()> {
        let path = self.shelf.path(KIND)?;
        let file = File::open(&path)?;
        // Read a second time, it would undo resets and report its usage to Redis again.
        fs::remove_file(path)?;
        let reader = &mut Reader::verified(file)?;
        match &self.backend {
            Backend::Memory(memory) => memory.restore(reader, now),
            Backend::Redis(shared) => shared.restore(reader, now),
        }
    }
}
