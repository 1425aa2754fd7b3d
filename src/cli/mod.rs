//! The commands, and the wiring that starts a server.

mod check;
mod demo;
mod explain;
mod listen;
mod operate;
mod reload;
mod replay;
mod run;
mod serve;
mod simulate;
mod table;
mod tools;
mod words;

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use serde::Serialize;

use crate::config::{self, Config, Files};

/// The exit status for a config or a command line that is wrong. clap uses the same.
const USAGE: u8 = 2;

/// A rate-limiting reverse proxy that is exact across a fleet.
#[derive(Parser)]
#[command(name = "tidegate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve, from a config file or from --upstream and --rate
    Run(Box<run::Run>),
    /// Serve a built-in upstream behind a small limit, and say what to try
    Demo(demo::Demo),
    /// Validate a config, and say each limit in plain words
    Check(check::Check),
    /// Show who sent a request, where it would go, and which limits apply and why
    Explain(explain::Explain),
    /// Run access logs through the limits, and recommend numbers
    Replay(replay::Replay),
    /// Work out what a limit does to a given load
    Simulate(simulate::Simulate),
    #[command(flatten)]
    Operate(operate::Operate),
    /// Make API keys
    #[command(subcommand)]
    Key(tools::Key),
    /// Print the config's JSON Schema, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    fn print(
        &self,
        report: &impl Serialize,
        in_words: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let mut out = io::stdout().lock();
        if self.json {
            writeln!(out, "{}", serde_json::to_string_pretty(report)?)?;
        } else {
            in_words(&mut out)?;
        }
        Ok(())
    }
}

#[derive(Args)]
struct ConfigFile {
    /// The config file [default: $TIDEGATE_CONFIG, or tidegate.toml]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigFile {
    fn named(&self) -> Option<PathBuf> {
        // To clap, a variable would be a flag that conflicts with `run --upstream`.
        self.config.clone().or_else(|| env::var_os("TIDEGATE_CONFIG").map(PathBuf::from))
    }

    fn path(&self) -> PathBuf {
        self.named().unwrap_or_else(|| "tidegate.toml".into())
    }

    fn load(&self) -> Result<Config, config::Error> {
        Config::load(&self.path(), &Files::default())
    }
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(run) => run.execute(),
        Command::Demo(demo) => demo.execute(),
        Command::Check(check) => check.execute(),
        Command::Explain(explain) => explain.execute(),
        Command::Operate(operate) => operate.execute(),
        Command::Replay(replay) => replay.execute(),
        Command::Simulate(simulate) => simulate.execute(),
        Command::Key(key) => key.execute(),
        Command::Schema => tools::schema(),
        Command::Completions { shell } => tools::completions(shell),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // Whoever reads our output has seen enough, as `head` does.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let (message, status) = match error.downcast_ref::<config::Error>() {
        Some(error) => (error.to_string(), ExitCode::from(USAGE)),
        None => (
            format!("error: {error:#}"),
            error.downcast_ref().map_or(ExitCode::FAILURE, operate::Trouble::status),
        ),
    };
    let _ = writeln!(io::stderr(), "{message}");
    status
}

/// Lets clap read a value as the config file would.
fn parsed<T: config::Parse>(text: &str) -> Result<T, String> {
    T::parse(text).map_err(|error| error.replace('\n', "; "))
}

/// Runs `task` on this thread, which is kept apart from the workers.
fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(task);
    runtime.shutdown_background();
    result
}
