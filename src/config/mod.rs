//! From a TOML file to validated settings, or to an error that shows the place and the fix.
//!
//! Each section's module has its shape as written, and the step that turns it into what runs.

mod cors;
mod credentials;
mod error;
mod file;
mod files;
mod identity;
mod limits;
mod matcher;
mod rate;
mod redact;
mod routes;
mod schema;
mod server;
mod source;
mod store;
mod tls;
mod value;

use std::net::SocketAddr;
use std::path::Path;

pub use self::error::{Error, suggest};
use self::file::File;
pub use self::file::Quick;
pub use self::files::Files;
pub use self::limits::quota;
pub use self::rate::RateSpec;
pub use self::schema::schema;
pub use self::server::admin_access;
use self::source::Source;
pub use self::value::Parse;
use crate::proxy::Rules;
use crate::store::redis;
use crate::telemetry::{Destination, Privacy, log};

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
    pub tls_listen: Vec<SocketAddr>,
    /// `None` leaves it to the default.
    pub admin_listen: Option<SocketAddr>,
    pub workers: usize,
    pub log_format: log::Format,
    pub access_log: Option<Destination>,
    pub privacy: Privacy,
    pub redis: Option<redis::Settings>,
    pub max_keys: usize,
}

impl Server {
    /// The settings in which `other` differs.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let Self {
            listen,
            tls_listen,
            admin_listen,
            workers,
            log_format,
            access_log,
            privacy,
            redis,
            max_keys,
        } = self;
        let same = [
            ("listen", *listen == other.listen),
            ("tls.listen", *tls_listen == other.tls_listen),
            ("admin.listen", *admin_listen == other.admin_listen),
            ("workers", *workers == other.workers),
            (
                "[log]",
                *log_format == other.log_format
                    && (access_log, privacy) == (&other.access_log, &other.privacy),
            ),
            ("[redis]", *redis == other.redis),
            ("memory.max_keys", *max_keys == other.max_keys),
        ];
        same.into_iter().filter(|(_, same)| !same).map(|(setting, _)| setting)
    }
}

impl Config {
    /// Notes in `files` everything that it reads.
    pub fn load(path: &Path, files: &Files) -> Result<Self, Error> {
        Self::from_source(&Source::read(path, files)?)
    }

    /// For a file that may have nothing but limits.
    pub fn load_limits(path: &Path) -> Result<Self, Error> {
        let files = Files::default();
        let source = Source::read(path, &files)?;
        source.deserialize::<File>()?.with_any_upstream().build(&source)
    }

    /// As if `text` had been read from `path`.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        Self::from_source(&Source::new(path, text, &Files::default()))
    }

    /// From the command line alone.
    pub fn quick(quick: Quick) -> Result<Self, Error> {
        File::try_from(quick)?.build(&Source::new(Path::new(""), "", &Files::default()))
    }

    fn from_source(source: &Source<'_>) -> Result<Self, Error> {
        source.deserialize::<File>()?.build(source)
    }
}
