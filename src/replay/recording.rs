//! The requests that one limit matched, kept so that other numbers can be tried on them.
//!
//! A log may come from a pipe, and be read only once. Each request takes about ten bytes here, and
//! all but the last megabyte is in a temporary file, so memory does not grow with the log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::algorithm::Timestamp;

const BLOCK_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Recorded {
    pub caller: u32,
    pub bucket: u32,
    /// Only an ambiguous request has any.
    pub more_buckets: Vec<u32>,
    /// A position in the limit's list of terms.
    pub terms: u32,
    /// For tokens and dollars it is the estimate, of which only a part may be reserved.
    pub cost: u64,
    /// The cost that the response made of it. For a slot, how many microseconds it was held.
    pub settled: Option<u64>,
}

#[derive(Default)]
pub struct Recording {
    block: Vec<u8>,
    last: Timestamp,
    file: Option<File>,
    saved_lengths: Vec<usize>,
}

impl Recording {
    /// Times must not go back.
    pub fn push(&mut self, now: Timestamp, request: &Recorded) -> io::Result<()> {
        let gap = now.as_micros().saturating_sub(self.last.as_micros());
        self.last = now;
        postcard::to_io(&(gap, request), &mut self.block).map_err(io::Error::other)?;

        if self.block.len() >= BLOCK_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all(&self.block)?;
            self.saved_lengths.push(self.block.len());
            self.block.clear();
        }
        Ok(())
    }

    pub fn for_each(&self, mut each: impl FnMut(Timestamp, &Recorded)) -> io::Result<()> {
        let mut micros = 0;
        let mut play = |mut block: &[u8]| {
            while !block.is_empty() {
                let (gap, request): (u64, Recorded);
                ((gap, request), block) =
                    postcard::take_from_bytes(block).map_err(io::Error::other)?;
                micros += gap;
                each(Timestamp::from_micros(micros), &request);
            }
            Ok(())
        };

        if let Some(file) = &self.file {
            let (mut block, mut offset) = (Vec::new(), 0);
            for &length in &self.saved_lengths {
                block.resize(length, 0);
                file.read_exact_at(&mut block, offset)?;
                play(&block)?;
                offset += length as u64;
            }
        }
        play(&self.block)
    }
}
