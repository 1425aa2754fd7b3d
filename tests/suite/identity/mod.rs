//! Working out who is calling.

mod callers;
pub mod lookup;
mod several;
mod tokens;
mod turns;
