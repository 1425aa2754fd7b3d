//! Several logs as one, in order of time.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::sync_channel;
use std::{iter, thread};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;

use super::parser::{Options, Parser};
use super::{Entry, FileReport, Log};
use crate::algorithm::Timestamp;

/// A cloud's balancer writes a file every few minutes. Of more than this many, each is opened only
/// when its time comes, at the price of reading its start twice.
const MAX_OPENED_AT_ONCE: usize = 32;
/// Entries cross between threads this many at a time.
const BATCH: usize = 1024;
const FORMATS: &str = "replay reads the combined format, W3C's, and the logs of nginx, Apache, Caddy, \
    Traefik, HAProxy, Envoy, Tidegate and the big clouds, as UTF-8 with a line for each request, plain or gzip\n\
    For other text, give its nginx format with --log-format. For other JSON, name the fields, as in \
    --field client=request.ip --field time=ts --field method=verb --field path=url";

pub struct Logs<'a> {
    options: &'a Options,
    progress: &'a ProgressBar,
    /// Each file's first time and position, with the next to be opened last.
    waiting: Vec<(Timestamp, usize, PathBuf)>,
    open: Vec<(usize, Log)>,
    finished: Vec<(usize, FileReport)>,
}

impl<'a> Logs<'a> {
    /// `-` is standard input.
    pub fn open(
        paths: &[impl AsRef<Path>],
        options: &'a Options,
        progress: &'a ProgressBar,
    ) -> anyhow::Result<Self> {
        // A mistake in the options is not one in a file.
        Parser::new(options)?;
        let (mut seen, mut waiting) = (HashSet::new(), Vec::new());
        for (position, path) in paths.iter().map(AsRef::as_ref).enumerate() {
            let mut start = Timestamp::EPOCH;
            if path.is_file() {
                ensure!(
                    seen.insert(path.canonicalize()?),
                    "{} is given twice, and would count twice",
                    path.display()
                );
                progress.inc_length(path.metadata()?.len());
                if paths.len() > MAX_OPENED_AT_ONCE {
                    start =
                        open(path, options, &ProgressBar::hidden())?.next_time()?.unwrap_or(start);
                }
            }
            waiting.push((start, position, path.to_owned()));
        }
        waiting.sort_by_key(|&(start, position, _)| Reverse((start, position)));
        Ok(Self { options, progress, waiting, open: Vec::new(), finished: Vec::new() })
    }

    /// Reads on another thread, while this one does `each`.
    pub fn for_each(
        mut self,
        mut each: impl FnMut(&Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<FileReport>> {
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
            for batch in batches {
                batch?.iter().try_for_each(&mut each)?;
            }
            anyhow::Ok(())
        })?;
        self.finish()
    }

    fn next_entry(&mut self) -> anyhow::Result<Option<Entry>> {
        loop {
            let earliest = self.earliest()?;
            let is_due = |(start, ..): &mut (Timestamp, _, _)| {
                earliest.is_none_or(|(time, _)| *start <= time)
            };
            match self.waiting.pop_if(is_due) {
                Some((_, position, path)) => {
                    self.open.push((position, open(&path, self.options, self.progress)?))
                }
                None => return Ok(earliest.and_then(|(_, nth)| self.open[nth].1.pop())),
            }
        }
    }

    /// The time of the next request, and which of the open logs has it. Closes those that have ended.
    fn earliest(&mut self) -> anyhow::Result<Option<(Timestamp, usize)>> {
        let (mut earliest, mut nth) = (None, 0);
        while let Some((_, log)) = self.open.get_mut(nth) {
            if let Some(time) = log.next_time()? {
                earliest = earliest.filter(|&(other, _)| other <= time).or(Some((time, nth)));
                nth += 1;
                continue;
            }
            let (position, log) = self.open.remove(nth);
            // An empty file among rotated ones is no mistake, but one of something else is.
            ensure!(
                log.report.requests > 0 || log.report.skipped == 0,
                "{} has no usable line; {}\nIts first line begins {:?}",
                log.report.name,
                advice(self.options),
                log.first_skipped
            );
            self.finished.push((position, log.finish()));
        }
        Ok(earliest)
    }

    fn finish(mut self) -> anyhow::Result<Vec<FileReport>> {
        ensure!(
            self.finished.iter().any(|(_, report)| report.requests > 0),
            "there is no usable line; the log is empty"
        );
        self.finished.sort_by_key(|(position, _)| *position);
        Ok(self.finished.into_iter().map(|(_, report)| report).collect())
    }
}

fn open(path: &Path, options: &Options, progress: &ProgressBar) -> anyhow::Result<Log> {
    Log::open(path, options, progress).with_context(|| format!("cannot read {}", path.display()))
}

fn advice(options: &Options) -> &'static str {
    match options {
        Options { log_format: Some(_), .. } => "it does not fit --log-format",
        _ if options.fields.is_empty() => FORMATS,
        _ => {
            "check each --field: a line needs a client, a time, and a request or a method and a path"
        }
    }
}
