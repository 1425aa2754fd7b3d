//! `tidegate replay`.

mod report;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::tz::TimeZone;

use super::exit::CliError;
use super::flags::{ConfigFile, Output};
use crate::config::Config;
use crate::replay::read::{Field, Logs, Options};
use crate::replay::report::{Report, Settings, html};

/// With no config, this watches each address. It is far too large to refuse anyone.
const OBSERVER: &str = r#"
    upstream = "http://localhost"
    client.trusted_proxies = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "127.0.0.0/8", "::1", "fc00::/7"]
    limits.per-ip = { algorithm = "sliding-window", rate = "1000000000000/min" }
"#;

#[derive(Args)]
pub struct Replay {
    /// Access logs of a web server, a gateway, a load balancer or Tidegate, plain or gzip; - is standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// Also write a page on which other numbers can be tried
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The logs' format, as nginx's log_format gives it
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    /// What the logs call a field, such as client=request.ip
    #[arg(long = "field", value_name = "FIELD=NAME", value_parser = field)]
    fields: Vec<(Field, String)>,
    /// The zone of times that have none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,
    /// Try only the recommended numbers, which is faster
    #[arg(long)]
    no_alternatives: bool,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

impl Replay {
    pub fn execute(self) -> anyhow::Result<()> {
        if let Some(path) = &self.html {
            check_replaceable(path)?;
        }
        let observing = self.file.named().is_none() && !self.file.path().exists();
        let config = if observing {
            Config::parse(Path::new(""), OBSERVER)?
        } else {
            Config::load_limits(&self.file.path())?
        };
        let tables =
            (!observing).then(|| Config::limits_as_written(&self.file.path())).transpose()?;
        let options =
            Options { log_format: self.log_format, fields: self.fields, time_zone: self.time_zone };
        let template = match self.logs.iter().all(|path| path.is_file()) {
            true => "{wide_bar} {bytes} of {total_bytes}, {eta} left",
            false => "{bytes} read",
        };
        let progress = &ProgressBar::new(0).with_style(ProgressStyle::with_template(template)?);
        let settings =
            Settings { tables: tables.as_ref(), has_alternatives: !self.no_alternatives, progress };

        let replay = crate::replay::Replay::new(&config.rules.limiter);
        let report = Logs::open(&self.logs, &options, progress)
            .and_then(|logs| Report::of(replay, logs, &settings));
        progress.finish_and_clear();
        let report = report?;
        if let Some(path) = &self.html {
            fs::write(path, html::page(&report)?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.output.print(&report, |out| report::write(&report, out))
    }
}

fn field(text: &str) -> Result<(Field, String), String> {
    let pair = text.split_once('=').filter(|(_, name)| !name.is_empty());
    let found = pair.and_then(|(field, name)| {
        Some((
            Field::from_str(&field.trim().replace('-', "_"), true).ok()?,
            name.trim().trim_start_matches('$').into(),
        ))
    });
    found.ok_or_else(|| {
        let fields = Field::value_variants().iter().filter_map(Field::to_possible_value);
        let fields: Vec<_> = fields.map(|field| field.get_name().to_owned()).collect();
        format!("it is written FIELD=NAME, and the fields are {}", fields.join(", "))
    })
}

/// `--html access.log*` expands to put a log where the page's name belongs.
fn check_replaceable(path: &Path) -> anyhow::Result<()> {
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
        return Ok(());
    }
    let mut start = [0; html::START.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    if read.is_err() || start != html::START.as_bytes() {
        let advice = "--html takes the name of the page to write";
        bail!(CliError::Usage(format!(
            "{} exists and is not a replay page; {advice}",
            path.display()
        )));
    }
    Ok(())
}
