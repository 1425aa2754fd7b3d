//! Working out who is calling.

mod callers;
pub mod lookup;
mod tokens;
