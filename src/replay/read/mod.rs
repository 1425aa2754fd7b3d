//! Logs in; requests out, in order of time.

mod combined;
mod entry;
mod json;
mod order;
mod time;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::mpsc::sync_channel;
use std::{iter, thread};

use anyhow::{Context, ensure};
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;
use serde::Serialize;

pub use self::entry::{Entry, Origin};
use self::order::Reorder;
use self::time::Times;
use crate::algorithm::Timestamp;

/// No server logs a longer request.
const MAX_LINE: u64 = 256 * 1024;
/// Entries cross between threads this many at a time.
const BATCH: usize = 1024;
const LINES_SHOWN: usize = 5;
const FORMATS: &str = "the formats are nginx's and Apache's common and combined logs, nginx JSON \
    logs and Tidegate's access log, as UTF-8 with a line for each request, plain or gzip";

#[derive(Debug, Default, Serialize)]
pub struct FileReport {
    pub name: String,
    pub requests: u64,
    pub skipped: u64,
    /// The first few.
    pub skipped_lines: Vec<u64>,
    /// Lines that came too late to be put in their place, and were taken as they came.
    pub out_of_order: u64,
}

struct Log {
    input: Box<dyn BufRead + Send>,
    line: Vec<u8>,
    number: u64,
    ended: bool,
    times: Times,
    reorder: Reorder,
    report: FileReport,
}

impl Log {
    fn open(path: &Path, progress: &ProgressBar) -> io::Result<Self> {
        let (name, raw): (String, Box<dyn Read + Send>) = if path == Path::new("-") {
            ("standard input".into(), Box::new(io::stdin()))
        } else {
            let file = File::open(path)?;
            progress.inc_length(file.metadata()?.len());
            (path.display().to_string(), Box::new(file))
        };
        let mut raw = BufReader::with_capacity(1 << 16, progress.wrap_read(raw));
        let input: Box<dyn BufRead + Send> = match raw.fill_buf()? {
            [0x1f, ..] => Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(raw))),
            _ => Box::new(raw),
        };
        let (times, reorder) = Default::default();
        Ok(Self {
            input,
            line: Vec::new(),
            number: 0,
            ended: false,
            times,
            reorder,
            report: FileReport { name, ..FileReport::default() },
        })
    }

    /// Reads on until the next request is known, and gives its time.
    fn next_time(&mut self) -> anyhow::Result<Option<Timestamp>> {
        while !self.ended && !self.reorder.is_settled() {
            self.read_line().with_context(|| {
                format!("cannot read {} at line {}", self.report.name, self.number)
            })?;
        }
        Ok(self.reorder.next_time())
    }

    fn read_line(&mut self) -> io::Result<()> {
        self.line.clear();
        self.number += 1;
        let length = self.input.by_ref().take(MAX_LINE).read_until(b'\n', &mut self.line)?;
        self.ended = length == 0;
        let whole = (length as u64) < MAX_LINE;
        if !whole && !self.line.ends_with(b"\n") {
            self.input.skip_until(b'\n')?;
        }
        let text = str::from_utf8(&self.line)
            .map_or_else(|_| String::from_utf8_lossy(&self.line), Into::into);
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        let entry = match text.as_bytes() {
            [] => return Ok(()),
            // With bare carriage returns for line ends, all but the first request would be lost.
            bytes if !whole || memchr::memchr(b'\r', bytes).is_some() => None,
            [b'{', ..] => json::parse(text, &mut self.times),
            _ => combined::parse(text, &mut self.times),
        };
        let report = &mut self.report;
        match entry {
            Some(entry) => {
                report.requests += 1;
                report.out_of_order += u64::from(!self.reorder.push(entry));
            }
            None => {
                report.skipped += 1;
                report
                    .skipped_lines
                    .extend((report.skipped_lines.len() < LINES_SHOWN).then_some(self.number));
            }
        }
        Ok(())
    }
}

/// Several logs, merged by time.
pub struct Logs(Vec<Log>);

impl Logs {
    /// `-` is standard input.
    pub fn open(paths: &[impl AsRef<Path>], progress: &ProgressBar) -> anyhow::Result<Self> {
        let open = |path: &Path| {
            Log::open(path, progress).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self(paths.iter().map(|path| open(path.as_ref())).collect::<anyhow::Result<_>>()?))
    }

    /// Reads on another thread, while this one does `each`.
    pub fn for_each(mut self, mut each: impl FnMut(&Entry)) -> anyhow::Result<Vec<FileReport>> {
        let (sender, batches) = sync_channel(4);
        let mut entries = iter::from_fn(|| self.next_entry().transpose());
        thread::scope(|scope| {
            scope.spawn(move || {
                loop {
                    let batch: anyhow::Result<Vec<_>> = entries.by_ref().take(BATCH).collect();
                    let full = batch.as_ref().is_ok_and(|batch| batch.len() == BATCH);
                    if sender.send(batch).is_err() || !full {
                        break;
                    }
                }
            });
            batches
                .into_iter()
                .try_for_each(|batch| batch.map(|batch| batch.iter().for_each(&mut each)))
        })?;
        self.finish()
    }

    fn next_entry(&mut self) -> anyhow::Result<Option<Entry>> {
        let mut earliest: Option<(Timestamp, &mut Log)> = None;
        for log in &mut self.0 {
            match log.next_time()? {
                Some(time) if earliest.as_ref().is_none_or(|(other, _)| time < *other) => {
                    earliest = Some((time, log))
                }
                Some(_) => {}
                // An empty file among rotated ones is no mistake, but one of something else is.
                None => ensure!(
                    log.report.requests > 0 || log.report.skipped == 0,
                    "{} has no usable line; {FORMATS}",
                    log.report.name
                ),
            }
        }
        Ok(earliest.and_then(|(_, log)| log.reorder.pop()))
    }

    fn finish(self) -> anyhow::Result<Vec<FileReport>> {
        let reports: Vec<_> = self.0.into_iter().map(|log| log.report).collect();
        ensure!(
            reports.iter().any(|report| report.requests > 0),
            "there is no usable line; {FORMATS}"
        );
        Ok(reports)
    }
}
