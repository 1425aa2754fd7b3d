//! `[bounds]`.

use rustix::process::{Resource, getrlimit};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{Bounded, Parse, Parsed};
use crate::proxy::{BodyLimits, ConnectionLimits};

type Count = Bounded<1, 100_000_000>;

/// Descriptors for the admin port, for clients who are being turned away, and for files.
const RESERVED: u64 = 192;
/// For its event loop and its connections to Redis.
const RESERVED_PER_WORKER: u64 = 16;
const RESERVED_FOR_LOOKUPS: u64 = 256;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct BoundsSection {
    /// From all clients. Default: a little under half of the limit on open files, up to 100,000.
    connections: Option<Count>,
    /// From one untrusted address. Default: 4096.
    connections_per_address: Option<Count>,
    /// To one upstream address. Default: 16,384.
    upstream_connections: Option<Count>,
    /// On one HTTP/2 connection. Default: 128.
    streams: Option<Bounded<1, 10_000>>,
    /// One body that a limit has to read. Default: 32MiB, or `bodies` if that is less.
    body: Option<Parsed<Size>>,
    /// All such bodies at once. Default: 512MiB, or `body` if that is more.
    bodies: Option<Parsed<Size>>,
}

impl BoundsSection {
    pub fn for_bodies(&self, at: &KeyPath<'_>) -> Result<BodyLimits, Error> {
        let [body, bodies] =
            [self.body, self.bodies].map(|size| size.map(|Parsed(Size(bytes))| bytes));
        let total = bodies.unwrap_or(body.unwrap_or(0).max(512 << 20));
        let each = body.unwrap_or(total.min(32 << 20));
        if each > total {
            return Err(at.key("bodies").error("`bodies` has no room for one `body`"));
        }
        Ok(BodyLimits { each, total })
    }

    pub fn build(self, workers: usize, has_lookup: bool) -> ConnectionLimits {
        let or =
            |given: Option<Count>, default| given.map_or(default, |Bounded(count)| count) as usize;
        let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        let reserved = RESERVED
            + RESERVED_PER_WORKER * workers as u64
            + RESERVED_FOR_LOOKUPS * u64::from(has_lookup);
        let descriptors = limit - reserved.min(limit / 2);
        ConnectionLimits {
            descriptors: descriptors as usize,
            // Each client's request needs a connection to an upstream too.
            connections: or(self.connections, (descriptors / 2).min(100_000)),
            connections_per_address: or(self.connections_per_address, 4096),
            upstream_connections: or(self.upstream_connections, 16_384),
            streams: self.streams.map_or(128, |Bounded(streams)| streams as u32),
        }
    }
}

#[derive(Clone, Copy)]
struct Size(usize);

impl Parse for Size {
    const EXPECTED: &'static str = "a size such as \"64KiB\" or \"32MiB\"";
    const MAY_BE_A_NUMBER: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let bytes = parse_size::parse_size(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.filter(|&bytes| bytes > 0).map(Self).ok_or_else(Self::unexpected)
    }
}
