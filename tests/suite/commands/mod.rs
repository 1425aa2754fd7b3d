//! The commands that need no server.

pub mod explain;
mod policy_tests;
mod replay;
mod simulate;
mod usage;
