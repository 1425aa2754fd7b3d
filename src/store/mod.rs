//! Where counts live. A store charges a request's checks atomically: all of them, or none.

mod backend;
mod charge;
mod eviction;
mod memory;
pub mod persist;
pub mod redis;
mod replicated_map;
mod reservation;
mod table;

pub use backend::{SharedStore, StoreHandle};
pub use charge::{Charge, Charges, admits};
pub use memory::MemoryStore;
pub use redis::Unavailable;
pub use replicated_map::{Entries, Entry, ReplicatedMap};
pub use reservation::Reservation;
pub use table::{KeyCounts, SavedTable};
