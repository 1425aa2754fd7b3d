//! What other numbers would have done to the requests that one limit matched.

mod block;
mod numbers;
mod recommend;
mod rerun;

pub use self::block::block;
pub use self::numbers::Numbers;
pub use self::recommend::{SPARED_THOUSANDTHS, grid, percentile, recommend};
pub use self::rerun::Rerun;
