//! `tidegate replay`.

use std::fs;
use std::io::{Result, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use super::table::{self, printable};
use super::{ConfigFile, Output};
use crate::config::Config;
use crate::replay::read::Logs;
use crate::replay::report::{CAVEAT, Hit, LimitReport, Percentiles, Report, html, when};

/// With no config, this watches each address. It is far too large to refuse anyone.
const OBSERVER: &str = r#"
    upstream = "http://localhost"
    client.trusted_proxies = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "::1", "fc00::/7"]
    limits.per-ip = { algorithm = "sliding-window", rate = "1000000000000/min" }
"#;

#[derive(Args)]
pub struct Replay {
    /// Access logs of nginx, Apache or Tidegate, plain or gzip; - is standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// Also write a page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

impl Replay {
    pub fn execute(self) -> anyhow::Result<()> {
        let observing = self.file.named().is_none() && !self.file.path().exists();
        let config = if observing {
            Config::parse(Path::new(""), OBSERVER)?
        } else {
            Config::load_limits(&self.file.path())?
        };
        let style =
            ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
        let progress = ProgressBar::new(0).with_style(style);

        let replay = crate::replay::Replay::new(
            &config.rules.policy,
            &config.rules.identifier.proxies,
            observing,
        );
        let report = Logs::open(&self.logs, &progress).and_then(|logs| replay.run(logs));
        progress.finish_and_clear();
        let report = report?;
        if let Some(path) = &self.html {
            fs::write(path, html::page(&report))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.output.print(&report, |out| write(&report, out))
    }
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

fn write(report: &Report, out: &mut dyn Write) -> Result<()> {
    let Report { requests, admitted, refused, undecided, .. } = *report;
    writeln!(
        out,
        "{requests} requests, from {} to {} UTC.",
        when(report.first),
        when(report.last)
    )?;
    writeln!(out, "{admitted} admitted and {refused} refused ({}).", percent(refused, requests))?;
    if undecided > 0 {
        writeln!(out, "{undecided} never came before the limits.")?;
    }
    report.notes.iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))?;
    for (name, limit) in &report.limits {
        write_limit(name, limit, out)?;
    }
    writeln!(out, "\n{CAVEAT}")
}

fn write_limit(name: &str, limit: &LimitReport, out: &mut dyn Write) -> Result<()> {
    let LimitReport { matched, refused, delayed, keys, keys_refused, .. } = *limit;
    if let Some(allowance) = &limit.allowance {
        let mode =
            if limit.mode == "enforce" { String::new() } else { format!(" ({})", limit.mode) };
        writeln!(out, "\n== {name}{mode}: {allowance}")?;
        write!(
            out,
            "Matched {matched} and {} {refused} ({}), ",
            limit.verb(),
            percent(refused, matched)
        )?;
        writeln!(out, "from {keys_refused} of {keys} callers.")?;
    } else {
        writeln!(
            out,
            "\n== There is no config, so this recommends a limit for each of the {keys} addresses."
        )?;
    }
    if delayed > 0 {
        writeln!(out, "{delayed} stood in the queue.")?;
    }
    let Percentiles { p50, p95, p99, max } = limit.peak;
    writeln!(
        out,
        "Each caller's peak ({}): p50 {p50}, p95 {p95}, p99 {p99}, max {max}.",
        limit.peak_unit
    )?;
    limit.notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?;
    if !limit.hardest_hit.is_empty() {
        writeln!(out)?;
        let row = |Hit { who, requests, refused, first, last }: &Hit| {
            [who.clone(), refused.to_string(), requests.to_string(), when(*first), when(*last)]
        };
        table::write(
            out,
            ["hit hardest", limit.verb(), "of", "first", "last"],
            limit.hardest_hit.iter().take(5).map(row),
        )?;
    }
    limit.recommended.iter().try_for_each(|it| {
        write!(
            out,
            "\n# Spares {}% of callers, and hits {}\n{}",
            it.untouched_percent, it.keys_refused, it.toml
        )
    })
}
