//! The id by which one request is found in several programs' logs.

use http::{HeaderMap, HeaderName};

const HEADER: HeaderName = HeaderName::from_static("x-request-id");
const MAX_LENGTH: usize = 128;

/// The one in the headers of a trusted proxy, or else a new one.
pub fn request_id(trusted: Option<&HeaderMap>) -> String {
    let given =
        trusted.and_then(|headers| headers.get_all(HEADER).into_iter().next_back()?.to_str().ok());
    match given.filter(|id| (1..=MAX_LENGTH).contains(&id.len())) {
        Some(id) => id.into(),
        None => format!("{:032x}", fastrand::u128(..)),
    }
}
