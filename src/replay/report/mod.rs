//! What a replay found.

mod choice;
mod hits;
pub mod html;
mod limit;
mod summary;
pub mod words;

pub use self::choice::Recommendation;
pub use self::hits::Hit;
pub use self::limit::{LimitReport, Percentiles, Settings};
pub use self::summary::Report;
