//! Tokens and money for the APIs of language models. It knows nothing of sockets.
//!
//! `call.rs` estimates a request's tokens, `response.rs` reads the true ones as the response
//! passes, and `prices.rs` turns either into a limit's cost.

mod call;
mod json_scanner;
mod prices;
mod response;
mod stated_usage;
mod tokens;
mod unit;
mod usage_option;

pub use self::call::{Endpoint, FIELDS, MODEL, ModelCall};
pub use self::prices::{Price, Prices};
pub use self::response::ResponseReader;
pub use self::tokens::Tokens;
pub use self::unit::{MICROS_PER_DOLLAR, MIN_MONEY_BURST, Unit};
pub use self::usage_option::ask_for_usage;
