//! One log file, line by line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::Context;
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;
use serde::Serialize;

use super::Entry;
use super::order::Reorder;
use super::parser::{FormatUsed, Line, Options, Parser};
use crate::algorithm::Timestamp;

/// No server logs a longer request.
const MAX_LINE: u64 = 256 * 1024;
const LINES_SHOWN: usize = 5;
const CHARACTERS_SHOWN: usize = 200;

#[derive(Debug, Default, Serialize)]
pub struct FileReport {
    pub name: String,
    pub requests: u64,
    pub skipped: u64,
    /// The first few.
    pub skipped_lines: Vec<u64>,
    /// Lines that came too late to be put in their place, and were taken as they came.
    pub out_of_order: u64,
    /// Lines that begin with `#`.
    pub comments: u64,
    pub formats: Vec<FormatUsed>,
    /// Set if some times had no zone of their own.
    pub assumed_zone: Option<String>,
    /// The names given with `--field` that no request had.
    pub missing_fields: Vec<String>,
}

pub struct Log {
    input: Box<dyn BufRead + Send>,
    line: Vec<u8>,
    number: u64,
    ended: bool,
    parser: Parser,
    reorder: Reorder,
    /// The start of the first line that was skipped.
    pub first_skipped: String,
    pub report: FileReport,
}

impl Log {
    pub fn open(path: &Path, options: &Options, progress: &ProgressBar) -> anyhow::Result<Self> {
        let (name, raw): (String, Box<dyn Read + Send>) = if path == Path::new("-") {
            ("standard input".into(), Box::new(io::stdin()))
        } else {
            (path.display().to_string(), Box::new(File::open(path)?))
        };
        Self::new(name, progress.wrap_read(raw), options)
    }

    pub fn new(
        name: String,
        raw: impl Read + Send + 'static,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let mut raw = BufReader::with_capacity(1 << 16, raw);
        let input: Box<dyn BufRead + Send> = match raw.fill_buf()? {
            [0x1f, ..] => Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(raw))),
            _ => Box::new(raw),
        };

        Ok(Self {
            input,
            line: Vec::new(),
            number: 0,
            ended: false,
            parser: Parser::new(options)?,
            reorder: Reorder::default(),
            first_skipped: String::new(),
            report: FileReport { name, ..FileReport::default() },
        })
    }

    /// Reads on until the next request is known, and gives its time.
    pub fn next_time(&mut self) -> anyhow::Result<Option<Timestamp>> {
        while !self.ended && !self.reorder.is_settled() {
            self.read_line().with_context(|| {
                format!("cannot read {} at line {}", self.report.name, self.number)
            })?;
        }
        Ok(self.reorder.next_time())
    }

    /// The request whose time was given last.
    pub fn pop(&mut self) -> Option<Entry> {
        self.reorder.pop()
    }

    pub fn finish(self) -> FileReport {
        let findings = self.parser.findings;
        FileReport {
            assumed_zone: findings.times.assumed_zone().map(Into::into),
            formats: findings.formats,
            missing_fields: findings.missing_fields.into_iter().map(|(_, name)| name).collect(),
            ..self.report
        }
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
        let line = match text.as_bytes() {
            [] => return Ok(()),
            // With bare carriage returns for line ends, all but the first request would be lost.
            bytes if !whole || memchr::memchr(b'\r', bytes).is_some() => Line::Unusable,
            _ => self.parser.parse(text),
        };

        let report = &mut self.report;
        match line {
            Line::Directive => report.comments += 1,
            Line::Request(entry) => {
                report.requests += 1;
                report.out_of_order += u64::from(!self.reorder.push(entry));
            }
            Line::Unusable => {
                if report.skipped == 0 {
                    self.first_skipped = text.chars().take(CHARACTERS_SHOWN).collect();
                }
                report.skipped += 1;
                if report.skipped_lines.len() < LINES_SHOWN {
                    report.skipped_lines.push(self.number);
                }
            }
        }
        Ok(())
    }
}
