//! Logs in; requests out, in order of time.
//!
//! `parser.rs` has `unwrap.rs` take off any wrapping, and then reads a line's fields by one of the
//! descriptions in `formats.rs`.

mod combined;
mod entry;
mod field;
mod formats;
mod json;
mod log;
mod merge;
mod order;
mod parser;
mod template;
mod time;
mod unwrap;
mod w3c;

pub use self::entry::{Entry, LogOrigin};
pub use self::field::Field;
pub use self::log::{FileReport, Log};
pub use self::merge::Logs;
pub use self::parser::Options;
