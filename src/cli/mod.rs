//! The commands.

mod admin;
mod check;
mod demo;
mod describe;
mod exit;
mod explain;
mod flags;
mod misc;
mod offline_request;
mod policy_test;
mod replay;
mod run;
mod runtime;
mod simulate;
mod table;

use std::process::ExitCode;

use self::runtime::block_on;
use clap::{CommandFactory, Parser, Subcommand};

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
    /// Serve a built-in upstream behind a few limits, and say what to try
    Demo(demo::Demo),
    /// Validate a config, and say each limit in plain words
    Check(check::Check),
    /// Show who sent a request, where it would go, and which limits apply and why
    Explain(explain::Explain),
    /// Check what a config allows and refuses, on a simulated clock
    Test(policy_test::Test),
    /// Run access logs through the limits, and recommend numbers
    Replay(replay::Replay),
    /// Work out what a limit does to a given load
    Simulate(simulate::Simulate),
    #[command(flatten)]
    AdminCommand(admin::AdminCommand),
    /// Make API keys
    #[command(subcommand)]
    Key(misc::Key),
    /// Print the config's JSON Schema, for editors
    Schema,
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(run) => run.execute(),
        Command::Demo(demo) => demo.execute(),
        Command::Check(check) => check.execute(),
        Command::Explain(explain) => explain.execute(),
        Command::Test(test) => test.execute(),
        Command::AdminCommand(operate) => operate.execute(),
        Command::Replay(replay) => replay.execute(),
        Command::Simulate(simulate) => simulate.execute(),
        Command::Key(key) => key.execute(),
        Command::Schema => misc::schema(),
        Command::Completions { shell } => misc::completions(shell, Cli::command()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => exit::report(&error),
    }
}
