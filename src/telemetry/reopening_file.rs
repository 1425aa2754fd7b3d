//! A file that is opened again once it has been moved or removed, so rotation needs no signal.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub struct ReopeningFile {
    path: PathBuf,
    file: File,
}

impl ReopeningFile {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { file: OpenOptions::new().append(true).create(true).open(&path)?, path })
    }
}

impl Write for ReopeningFile {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        let identity =
            |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        if identity(fs::metadata(&self.path)) != identity(self.file.metadata()) {
            // If that fails, the old file is a better place for the lines than nowhere.
            if let Ok(reopened) = Self::open(self.path.clone()) {
                *self = reopened;
            }
        }
        self.file.write_all(lines).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
