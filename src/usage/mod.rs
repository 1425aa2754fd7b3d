//! Each caller's daily totals, for limits with `record`.
//!
//! Requests add to `buffer.rs`. Once a second `store.rs` moves that to `table.rs` on disk or, with
//! Redis, to `outbox.rs` and from there to `redis.rs`. `export.rs` reads it back.

mod buffer;
mod export;
pub mod outbox;
mod redis;
mod row;
mod store;
pub mod table;

pub use self::buffer::UsageBuffer;
pub use self::export::{Page, UsageQuery, UsageRow};
pub use self::row::{Account, Day, KEPT_DAYS, Row, Totals};
pub use self::store::UsageStore;
