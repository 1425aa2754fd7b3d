//! Starts the parts of a server, reloads them, and drains them.

mod lifecycle;
mod listen;
mod records;
mod reload;
mod signals;
mod state;
mod systemd;

pub use self::lifecycle::{Options, Server};
pub use self::listen::{DEFAULT_ADMIN, reachable};
