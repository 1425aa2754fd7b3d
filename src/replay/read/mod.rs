//! Logs in; requests out, in order of time.
//!
//! `parser.rs` has `unwrap.rs` take off any wrapping, and then reads a line's fields by one of the
//! descriptions in `formats.rs`.

mod combined;
mod entry;
mod field;
mod formats;
mod json;
mod log;
mod order;
mod parser;
mod template;
mod time;
mod unwrap;
mod w3c;

use std::path::Path;
use std::sync::mpsc::sync_channel;
use std::{iter, thread};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;

pub use self::entry::{Entry, LogFormat};
pub use self::field::Field;
pub use self::log::{FileReport, Log};
pub use self::parser::Options;
use self::parser::Parser;
use crate::algorithm::Timestamp;

/// Entries cross between threads this many at a time.
const BATCH: usize = 1024;
const FORMATS: &str = "replay reads the combined format, W3C's, and the logs of nginx, Apache, Caddy, \
    Traefik, HAProxy, Envoy, Tidegate and the big clouds, as UTF-8 with a line for each request, plain or gzip\n\
    For other text, give its nginx format with --log-format. For other JSON, name the fields, as in \
    --field client=request.ip --field time=ts --field method=verb --field path=url";

/// Several logs, merged by time.
pub struct Logs(Vec<Log>);

impl Logs {
    /// `-` is standard input.
    pub fn open(
        paths: &[impl AsRef<Path>],
        options: &Options,
        progress: &ProgressBar,
    ) -> anyhow::Result<Self> {
        // A mistake in the options is not one in a file.
        Parser::new(options)?;
        let open = |path: &Path| {
            Log::open(path, options, progress)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self(paths.iter().map(|path| open(path.as_ref())).collect::<anyhow::Result<_>>()?))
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
        Ok(earliest.and_then(|(_, log)| log.pop()))
    }

    fn finish(self) -> anyhow::Result<Vec<FileReport>> {
        let reports: Vec<_> = self.0.into_iter().map(Log::finish).collect();
        ensure!(
            reports.iter().any(|report| report.requests > 0),
            "there is no usable line; {FORMATS}"
        );
        Ok(reports)
    }
}
