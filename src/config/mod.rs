//! From a TOML file to validated settings, or to an error that shows the place and the fix.
//!
//! `loader` reads the text, `root` and `sections` give it a shape, and `value` has the small types
//! that their fields are made of.

mod admin_access;
mod digest;
mod env;
mod error;
mod from_flags;
mod key_path;
mod loaded;
mod loader;
mod rate;
mod redact;
mod root;
mod schema;
mod sections;
mod startup;
mod tenants_file;
mod value;
mod watched_files;
mod without_secrets;

use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

pub use self::admin_access::AdminAccess;
pub use self::error::{Error, nearest, suggest};
pub use self::from_flags::FlagConfig;
pub use self::loaded::Config;
use self::loader::Source;
pub use self::rate::RateSpec;
use self::root::RawConfig;
pub use self::schema::schema;
pub use self::sections::admin::{AdminToken, Role};
pub use self::sections::limits::{QuotaError, QuotaSpec};
pub use self::startup::StartupConfig;
pub use self::value::{Parse, Parsed};
pub use self::watched_files::WatchedFiles;

impl Config {
    /// Notes in `files` everything that it reads.
    pub fn load(path: &Path, files: &WatchedFiles) -> Result<Self, Error> {
        Self::from_source(&Source::read(path, files)?)
    }

    /// For a command that serves nothing. It needs no secret, and its limiter calls no server.
    pub fn load_without_secrets(path: &Path) -> Result<Self, Error> {
        Self::offline(path, |raw| raw)
    }

    /// The same, for a file that may have nothing but limits.
    pub fn load_limits(path: &Path) -> Result<Self, Error> {
        Self::offline(path, RawConfig::with_any_upstream)
    }

    fn offline(path: &Path, complete: fn(RawConfig) -> RawConfig) -> Result<Self, Error> {
        let files = WatchedFiles::default();
        let mut source = Source::read(path, &files)?;
        source.has_secrets = false;
        let mut config = complete(source.deserialize()?).build(&source)?;
        if let Some(limiter) = Arc::get_mut(&mut config.rules.limiter) {
            (limiter.identity.jwt, limiter.identity.lookup) = (None, None);
        }
        Ok(config)
    }

    /// The table `[limits]`, with no variable filled in.
    pub fn limits_as_written(path: &Path) -> Result<toml::Table, Error> {
        let files = WatchedFiles::default();
        let all = Source::read(path, &files)?.text().parse::<toml::Table>();
        let limits = all.map_err(|error| Error::new(error.message()))?.remove("limits");
        Ok(limits.and_then(|limits| limits.try_into().ok()).unwrap_or_default())
    }

    /// As if `text` had been read from `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        Self::from_source(&Source::new(path, text, &WatchedFiles::default()))
    }

    /// From the command line alone.
    pub fn from_flags(flags: FlagConfig) -> Result<Self, Error> {
        flags.into_raw()?.build(&Source::new(Path::new(""), "", &WatchedFiles::default()))
    }

    fn from_source(source: &Source<'_>) -> Result<Self, Error> {
        source.deserialize::<RawConfig>()?.build(source)
    }
}

/// Reads another TOML file as a config is read without secrets, so that the two agree on what a
/// variable stands for.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let files = WatchedFiles::default();
    let mut source = Source::read(path, &files)?;
    source.has_secrets = false;
    source.deserialize()
}
