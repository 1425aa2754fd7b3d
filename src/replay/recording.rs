//! A list that is written once, in order of time, and read many times.
//!
//! All but its last megabyte is in a temporary file, so memory does not grow with the log.

use std::fs::File;
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::algorithm::Timestamp;

const BLOCK_BYTES: usize = 1 << 20;

pub struct Recording<T> {
    block: Vec<u8>,
    last: Timestamp,
    file: Option<File>,
    saved_lengths: Vec<usize>,
    item: PhantomData<T>,
}

impl<T> Default for Recording<T> {
    fn default() -> Self {
        Self {
            block: Vec::new(),
            last: Timestamp::EPOCH,
            file: None,
            saved_lengths: Vec::new(),
            item: PhantomData,
        }
    }
}

impl<T: Serialize + DeserializeOwned> Recording<T> {
    /// Times must not go back.
    pub fn push(&mut self, now: Timestamp, item: &T) -> io::Result<()> {
        let gap = now.as_micros().saturating_sub(self.last.as_micros());
        self.last = now;
        postcard::to_io(&(gap, item), &mut self.block).map_err(io::Error::other)?;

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

    pub fn for_each(&self, mut each: impl FnMut(Timestamp, &T)) -> io::Result<()> {
        let mut micros = 0;
        let mut play = |mut block: &[u8]| {
            while !block.is_empty() {
                let (gap, item): (u64, T);
                ((gap, item), block) =
                    postcard::take_from_bytes(block).map_err(io::Error::other)?;
                micros += gap;
                each(Timestamp::from_micros(micros), &item);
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
