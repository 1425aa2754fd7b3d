//! The whole report: totals, what was read, and each limit.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Serialize;

use super::words::{count, instant, percent};
use super::{LimitReport, Settings};
use crate::policy::Limit;
use crate::replay::Replay;
use crate::replay::play::Results;
use crate::replay::read::{FileReport, Logs};
use crate::replay::timeline::Bin;

const FILE_NOTES_SHOWN: usize = 10;
const NO_ROOM: &str =
    "cannot keep the requests in a temporary file; set TMPDIR to a folder with room";

#[derive(Serialize)]
pub struct Report {
    pub requests: u64,
    pub skipped: u64,
    pub admitted: u64,
    pub refused: u64,
    /// Of those admitted, the ones that a shadow or soft limit would have refused.
    pub would_refuse: u64,
    /// Of those admitted, the ones that stood in a queue.
    pub delayed: u64,
    /// Of those refused, the ones that `client.deny` or a logged block turned away.
    pub blocked: u64,
    /// Requests in Tidegate's own log that never came before the limits, such as those without a
    /// route.
    pub undecided: u64,
    pub first: jiff::Timestamp,
    pub last: jiff::Timestamp,
    pub files: Vec<FileReport>,
    /// Reasons to think that the figures are wrong, each with its fix.
    pub warnings: Vec<String>,
    pub notes: Vec<String>,
    pub limits: BTreeMap<String, LimitReport>,
    pub bin_seconds: u64,
    pub timeline: Vec<Bin>,
}

impl Report {
    pub fn of(
        mut replay: Replay<'_>,
        logs: Logs<'_>,
        settings: &Settings<'_>,
    ) -> anyhow::Result<Self> {
        let files = logs.for_each(|entry| replay.play(entry).map(drop).context(NO_ROOM))?;
        // The limiter's counts make room for those of the other numbers.
        let results = replay.finish();
        settings
            .progress
            .set_style(indicatif::ProgressStyle::with_template("Trying other numbers. {msg}")?);
        Self::new(results, files, settings)
    }

    fn new(
        results: Results<'_>,
        files: Vec<FileReport>,
        settings: &Settings<'_>,
    ) -> anyhow::Result<Self> {
        let mut warnings = results.coverage.warnings();
        for file in &files {
            let missing = |name| {
                format!(
                    "No request in {} has the field {name}. Check --field, which is for JSON, W3C and --log-format.",
                    file.name
                )
            };
            warnings.extend(file.missing_fields.iter().filter(|_| file.requests > 0).map(missing));
        }
        let mut notes = results.coverage.of_policy(results.policy);
        if settings.tables.is_none() && results.coverage.believed > 0 {
            notes.push(format!(
                "The client of {} is from X-Forwarded-For, which was believed from private addresses. \
                 List your proxies in client.trusted_proxies.",
                count(results.coverage.believed, "request")
            ));
        } else if results.coverage.believed > 0 {
            let requests = count(results.coverage.believed, "request");
            notes.push(format!("The client of {requests} is from X-Forwarded-For, as client.trusted_proxies allows."));
        }
        let mut on_files = files.iter().flat_map(notes_on);
        notes.extend(on_files.by_ref().take(FILE_NOTES_SHOWN));
        if let more @ 1.. = on_files.count() {
            notes.push(format!("--json has {more} more such notes, under `files`."));
        }
        let span = results.timeline.last.since(results.timeline.first);
        let is_longer = |limit: &&Limit| {
            limit.allowances.own.quota().is_some_and(|own| own.rate().period() > span)
        };
        if let Some(limit) = results.policy.all_limits().find(is_longer) {
            notes.push(format!("The log covers less than one period of {}, so it may understate what callers need.", limit.name()));
        }
        if results.limits.len() > 1 {
            notes.push("Figures for a limit's other numbers take the other limits' verdicts as they were replayed, so changing one limit changes those of the rest.".into());
        }

        let limits = results.policy.all_limits().map(|limit| {
            anyhow::Ok((
                limit.name().into(),
                LimitReport::new(&results, limit, settings).context(NO_ROOM)?,
            ))
        });
        let total = results.timeline.total();
        Ok(Self {
            limits: limits.collect::<anyhow::Result<_>>()?,
            requests: files.iter().map(|file| file.requests).sum(),
            skipped: files.iter().map(|file| file.skipped).sum(),
            admitted: total.admitted,
            refused: total.refused,
            would_refuse: total.would_refuse,
            delayed: results.delayed,
            blocked: results.blocked,
            undecided: results.undecided,
            first: instant(results.timeline.first),
            last: instant(results.timeline.last),
            bin_seconds: results.timeline.width,
            timeline: results.timeline.bins,
            files,
            warnings,
            notes,
        })
    }

    pub fn has_config(&self) -> bool {
        self.limits.values().all(|limit| limit.allowance.is_some())
    }

    /// Accounts for every request.
    pub fn totals_in_words(&self) -> Vec<String> {
        let Self { requests, admitted, refused, would_refuse, delayed, blocked, undecided, .. } =
            *self;
        let share = |part| percent(part, requests);
        let lines = [
            (
                self.has_config(),
                format!("{admitted} admitted and {refused} refused ({}).", share(refused)),
            ),
            (blocked > 0, format!("{blocked} of the refused were blocked, or in client.deny.")),
            (
                would_refuse > 0,
                format!(
                    "{would_refuse} of the admitted ({}) would be refused if the shadow and soft limits were enforced.",
                    share(would_refuse)
                ),
            ),
            (delayed > 0, format!("{delayed} of the admitted waited in a queue.")),
            (
                undecided > 0,
                format!(
                    "{undecided} never came before the limits: they had no route, or were not valid."
                ),
            ),
        ];
        lines.into_iter().filter(|(holds, _)| *holds).map(|(_, line)| line).collect()
    }

    /// How the files were read, with those that were read alike together.
    pub fn formats_in_words(&self) -> Vec<String> {
        let mut alike = BTreeMap::<_, (&str, u64, u64)>::new();
        for file in &self.files {
            for used in &file.formats {
                let (_, files, requests) =
                    alike.entry(used.to_string()).or_insert((&file.name, 0, 0));
                (*files, *requests) = (*files + 1, *requests + used.requests);
            }
        }
        let line = |(how, (first, files, requests)): (String, (&str, u64, u64))| {
            let which = if files == 1 { first.into() } else { format!("{files} files") };
            format!("{which}: {} read as {how}.", count(requests, "request"))
        };
        alike.into_iter().map(line).collect()
    }
}

fn notes_on(file: &FileReport) -> Vec<String> {
    let FileReport { name, skipped, skipped_lines, out_of_order, assumed_zone, .. } = file;
    let mut notes = Vec::new();
    if let Some(zone) = assumed_zone {
        notes.push(format!(
            "{name}: its times have no zone, and were taken as {zone}. --time-zone names another."
        ));
    }
    if *skipped > 0 {
        let shown = skipped_lines.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
        let more = if *skipped > skipped_lines.len() as u64 { ", …" } else { "" };
        notes.push(format!(
            "{name}: skipped {skipped} lines that are not requests ({shown}{more})."
        ));
    }
    if *out_of_order > 0 {
        notes.push(format!(
            "{name}: {out_of_order} lines were too far out of order, and were taken as they came, \
             which can overstate refusals. Sort it, or give its parts as separate files."
        ));
    }
    notes
}
