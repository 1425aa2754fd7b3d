//! The tokens of one call.

use serde::{Deserialize, Serialize};

/// About what English text and code come to.
pub(super) const BYTES_PER_TOKEN: u64 = 4;

/// The access log has these fields, and a replay reads them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    /// It includes `cached_input` and `cache_write`.
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub output: u64,
}
