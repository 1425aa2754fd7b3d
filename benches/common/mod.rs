//! What the benchmarks share: servers on loopback, load to put on them, and ways to watch them.

#![allow(dead_code, reason = "each benchmark compiles all of this and uses a part")]

pub mod client;
pub mod load;
pub mod loopback;
pub mod machine;
pub mod metrics;
pub mod nginx;
pub mod redis;
pub mod report;
pub mod server;
pub mod tally;
pub mod tidegate;
pub mod usage;
