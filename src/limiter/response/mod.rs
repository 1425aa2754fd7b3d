//! What a client is told: the rate-limit headers, and the answers that Tidegate gives by itself.

mod client_hints;
mod model_api;
mod problem;
mod problem_json;
mod ratelimit_headers;
mod sdk_error;
mod templates;

pub use self::client_hints::ClientHints;
pub use self::problem::{Page, Problem};
pub use self::problem_json::ProblemBodyCache;
pub use self::ratelimit_headers::ResponseStyle;
pub use self::templates::{Template, Templates};
