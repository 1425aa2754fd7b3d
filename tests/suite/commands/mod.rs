//! The commands that need no server.

pub mod explain;
mod replay;
mod simulate;
mod usage;
