//! Moves HTTP. Start at `handle.rs`, which shows a whole request from top to bottom.

mod accept;
mod adaptive_feedback;
mod body_budget;
mod context;
mod counter;
mod downstream;
mod forwarded_headers;
mod handle;
mod handle_question;
mod problems;
mod read_body;
mod response_body;
mod route;
mod runtime_config;
mod shared;
mod snapshot;
mod token_meter;
mod tunnel;
mod upstream;
mod usage_path;
mod validate;
mod worker;
mod write_batch;

pub use self::accept::Workers;
pub use self::downstream::{Role, Scheme};
pub use self::route::{Route, Routes};
use self::runtime_config::MAX_HEAD_BYTES;
pub use self::runtime_config::{BodyLimits, ConnectionLimits, RuntimeConfig, Timeouts};
pub use self::shared::Proxy;
pub use self::upstream::{Http1, Origin, Target, UpstreamTls};
pub use self::validate::{is_hop_by_hop, prepare, view};
