//! The flags that many commands share.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use crate::config::{self, Config, WatchedFiles};

#[derive(Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Output {
    pub fn print(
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
pub struct Attributes {
    /// An attribute of a question to the decision service, such as job=export
    #[arg(long = "attr", value_name = "NAME=VALUE", value_parser = attribute)]
    pub attributes: Vec<(String, String)>,
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("it is written NAME=VALUE")
}

#[derive(Args)]
pub struct ConfigFile {
    /// The config file [default: $TIDEGATE_CONFIG, or tidegate.toml]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigFile {
    pub fn named(&self) -> Option<PathBuf> {
        // To clap, a variable would be a flag that conflicts with `run --upstream`.
        self.config.clone().or_else(|| env::var_os("TIDEGATE_CONFIG").map(PathBuf::from))
    }

    pub fn path(&self) -> PathBuf {
        self.named().unwrap_or_else(|| "tidegate.toml".into())
    }

    pub fn load(&self) -> Result<Config, config::Error> {
        Config::load(&self.path(), &WatchedFiles::default())
    }
}

#[derive(Args)]
pub struct ConfigToCheck {
    #[command(flatten)]
    pub file: ConfigFile,
    /// Do without variables that are not set, [tls], Redis's files, and the JWKS and lookup endpoints
    #[arg(long)]
    pub no_secrets: bool,
}

impl ConfigToCheck {
    pub fn load(&self) -> Result<Config, config::Error> {
        if self.no_secrets {
            Config::load_without_secrets(&self.file.path())
        } else {
            self.file.load()
        }
    }
}

/// Lets clap read a value as the config file would.
pub fn parsed<T: config::Parse>(text: &str) -> Result<T, String> {
    T::parse(text).map_err(|error| error.replace('\n', "; "))
}
