//! `[bounds]`.

use rustix::process::{Resource, getrlimit};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::value::Within;
use crate::proxy::Bounds;

type Count = Within<1, 100_000_000>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct BoundsSection {
    /// From all clients. Default: 3/4 of the limit on open files, up to 100,000.
    connections: Option<Count>,
    /// From one untrusted address. Default: 4096.
    connections_per_address: Option<Count>,
    /// To one upstream address. Default: 16,384.
    upstream_connections: Option<Count>,
    /// On one HTTP/2 connection. Default: 128.
    streams: Option<Within<1, 10_000>>,
}

impl BoundsSection {
    pub fn build(self) -> Bounds {
        let or =
            |given: Option<Count>, default| given.map_or(default, |Within(count)| count) as usize;
        // A quarter of the descriptors is left for upstreams, Redis and the admin port.
        let descriptors = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        Bounds {
            connections: or(self.connections, (descriptors / 4 * 3).min(100_000)),
            connections_per_address: or(self.connections_per_address, 4096),
            upstream_connections: or(self.upstream_connections, 16_384),
            streams: self.streams.map_or(128, |Within(streams)| streams as u32),
        }
    }
}
