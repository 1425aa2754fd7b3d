//! `tidegate test`: does a config keep the promises in a file of tests?

mod file;
mod run;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::Args;
use serde::Serialize;

use self::file::TestFile;
use self::run::Failure;
use super::block_on;
use super::exit::CliError;
use super::flags::{ConfigFile, Output};
use super::table::printable;
use crate::config::{self, Config};

#[derive(Args)]
pub struct Test {
    /// A TOML file of [[test]] tables
    #[arg(value_name = "FILE")]
    tests: PathBuf,
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report<'a> {
    tests: Vec<TestResult<'a>>,
}

#[derive(Serialize)]
struct TestResult<'a> {
    name: &'a str,
    failure: Option<Failure>,
}

impl Test {
    pub fn execute(self) -> anyhow::Result<()> {
        let config = Config::load_limits(&self.file.path())?;
        let file: TestFile = config::read_toml(&self.tests)?;
        if let Err(mistake) = file.validate(&config.rules.limiter.policy) {
            bail!(CliError::Usage(format!("{}: {mistake}", self.tests.display())));
        }

        let mut report = Report { tests: Vec::new() };
        for test in &file.test {
            let failure = block_on(async { Ok(run::run(test, &config).await.err()) })?;
            report.tests.push(TestResult { name: &test.name, failure });
        }
        // A reader who has seen enough must not turn a failure into a success.
        let printed = self.output.print(&report, |out| report.write(out));

        let failed = report.tests.iter().filter(|test| test.failure.is_some()).count();
        ensure!(failed == 0, "{failed} of {} tests failed", report.tests.len());
        printed
    }
}

impl Report<'_> {
    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for TestResult { name, failure } in &self.tests {
            writeln!(
                out,
                "{} {}",
                if failure.is_some() { "FAILED" } else { "ok    " },
                printable(name)
            )?;
            if let Some(Failure { step, request, expected, got }) = failure {
                writeln!(out, "  step {step}: {}", printable(request))?;
                writeln!(out, "  expected: {expected}\n  got:      {}", printable(got))?;
            }
        }
        Ok(())
    }
}
