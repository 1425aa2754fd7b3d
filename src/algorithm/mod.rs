//! The arithmetic of limiting: usage, quota, cost and time in; an outcome out.
//!
//! `lua/` holds the same arithmetic for Redis, and property tests keep the two identical.

mod check;
mod quota;
mod time;
mod token_bucket;

pub use check::{Answer, Answers, Check, Counter, Digest, Key, OnFailure, Outcome};
pub use quota::{MAX_UNITS, Quota, Rate};
pub use time::{Timestamp, micros, seconds_up};
pub use token_bucket::Bucket;
