//! How a command that fails says so.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::config;

/// The exit status for a config or a command line that is wrong. clap uses the same.
const USAGE: u8 = 2;

/// The failures that have an exit status of their own. Any other is 1.
#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Unhealthy(String),
    #[error("{0}")]
    NotFound(String),
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    // Whoever reads our output has seen enough, as `head` does.
    let io_error = match error.downcast_ref().map(csv::Error::kind) {
        Some(csv::ErrorKind::Io(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    if io_error.map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(error) = error.downcast_ref::<config::Error>() {
        let _ = writeln!(io::stderr(), "{error}");
        return ExitCode::from(USAGE);
    }

    let _ = writeln!(io::stderr(), "error: {error:#}");
    match error.downcast_ref() {
        Some(CliError::Usage(_)) => ExitCode::from(USAGE),
        Some(CliError::Unhealthy(_)) => ExitCode::from(3),
        Some(CliError::NotFound(_)) => ExitCode::from(4),
        None => ExitCode::FAILURE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_has_left_is_no_failure_for_a_csv_either() {
        let closed = || io::Error::from(io::ErrorKind::BrokenPipe);
        assert_eq!(report(&closed().into()), ExitCode::SUCCESS);
        assert_eq!(report(&csv::Error::from(closed()).into()), ExitCode::SUCCESS);
    }
}
