//! Tells the application when a caller has used a share of a quota.
//!
//! Requests add to `inbox.rs`. `queue.rs` makes sure that only one instance has each event, and
//! keeps it on disk until `webhook.rs` has delivered it.

mod event;
mod inbox;
mod queue;
mod webhook;

pub use self::event::{Event, EventKey};
pub use self::inbox::EventInbox;
pub use self::queue::EventQueue;
pub use self::webhook::Webhook;
