//! A request in, and a decision out with a reservation to settle. It knows nothing of sockets.
//!
//! Start at `check.rs`. It identifies the caller, has `select.rs` say what to charge, asks a
//! store, and has `verdict.rs` read the results. `response/` turns those into headers and bodies.

mod body_reader;
mod check;
mod decision;
mod multi_identity;
mod options;
mod overrides;
mod response;
mod select;
mod settlement;
mod standing;
mod tracking;
mod validate;
mod verdict;

pub use check::Limiter;
pub use decision::Decision;
pub use options::{ChargeMode, CheckOptions};
pub use overrides::{Overrides, RuntimeOverrides};
pub use response::{ClientHints, Page, Problem, ResponseStyle, Template, Templates};
pub use select::{Applicability, Denial, Selection, applicability, upfront_units};
pub use settlement::Settlement;
pub use validate::{check_path, is_valid_host};
pub use verdict::{RateLimitInfo, Verdict};
