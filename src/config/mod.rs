//! From a TOML file to validated settings, or to an error that shows the place and the fix.
//!
//! Each section's module has its shape as written, and the step that turns it into what runs.

mod error;
mod file;
mod identity;
mod limits;
mod matcher;
mod rate;
mod redact;
mod server;
mod source;
mod store;
mod value;

use std::net::SocketAddr;
use std::path::Path;

pub use self::error::Error;
use self::file::File;
pub use self::file::Quick;
pub use self::rate::RateSpec;
use self::source::Source;
pub use self::value::Parse;
use crate::proxy::Rules;
use crate::store::redis;
use crate::telemetry::log;

pub struct Config {
    pub server: Server,
    pub rules: Rules,
    /// Things that are allowed, but are probably not what was meant.
    pub warnings: Vec<String>,
}

/// The settings that are fixed when the process starts.
#[derive(Clone)]
pub struct Server {
    pub listen: Vec<SocketAddr>,
    /// `None` leaves it to the default.
    pub admin_listen: Option<SocketAddr>,
    pub workers: usize,
    pub log_format: log::Format,
    pub redis: Option<redis::Settings>,
    pub max_keys: usize,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::from_source(&Source::read(path)?)
    }

    /// As if `text` had been read from `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        Self::from_source(&Source::new(path, text))
    }

    /// From the command line alone.
    pub fn quick(quick: Quick) -> Result<Self, Error> {
        File::try_from(quick)?.build(&Source::new(Path::new(""), ""))
    }

    fn from_source(source: &Source) -> Result<Self, Error> {
        source.deserialize::<File>()?.build(source)
    }
}
