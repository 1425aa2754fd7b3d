//! From a TOML file to validated settings, or to an error that shows the place and the fix.
//!
//! `source` reads the text, `file` and `sections` give it a shape, and `value` has the small types
//! that their fields are made of.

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

use std::path::Path;

pub use self::error::{Error, nearest, suggest};
pub use self::from_flags::FlagConfig;
pub use self::loaded::Config;
use self::loader::Source;
pub use self::rate::RateSpec;
use self::root::RawConfig;
pub use self::schema::schema;
pub use self::sections::admin::{AdminAccess, AdminToken, Role};
pub use self::sections::limits::{QuotaError, QuotaSpec};
pub use self::startup::StartupConfig;
pub use self::value::Parse;
pub use self::watched_files::WatchedFiles;

impl Config {
    /// Notes in `files` everything that it reads.
    pub fn load(path: &Path, files: &WatchedFiles) -> Result<Self, Error> {
        Self::from_source(&Source::read(path, files)?)
    }

    /// For a file that may have nothing but limits.
    pub fn load_limits(path: &Path) -> Result<Self, Error> {
        let files = WatchedFiles::default();
        let source = Source::read(path, &files)?;
        source.deserialize::<RawConfig>()?.with_any_upstream().build(&source)
    }

    /// As if `text` had been read from `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        Self::from_source(&Source::new(path, text, &WatchedFiles::default()))
    }

    /// From the command line alone.
    pub fn quick(quick: FlagConfig) -> Result<Self, Error> {
        quick.into_file()?.build(&Source::new(Path::new(""), "", &WatchedFiles::default()))
    }

    fn from_source(source: &Source<'_>) -> Result<Self, Error> {
        source.deserialize::<RawConfig>()?.build(source)
    }
}
