//! Reads named fields from a request's body, in every way that a common backend might.
//!
//! `format.rs` says how a body is to be read, `json.rs`, `form.rs` and `multipart.rs` read it, and
//! `fields.rs` gathers what they find. Wherever backends could differ, the result is an error.

mod content_type;
mod error;
mod fields;
mod form;
mod format;
mod json;
mod multipart;
mod name;
mod value;

pub use self::error::BodyError;
pub use self::fields::{ContentSize, Fields};
pub use self::format::Format;
pub use self::name::FieldName;
pub use self::value::Value;
