//! The one place that reads the wall clock. Everything else is handed the time.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::algorithm::Timestamp;

#[expect(clippy::disallowed_methods)]
pub fn now() -> Timestamp {
    Timestamp::EPOCH + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
