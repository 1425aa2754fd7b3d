//! The decision, as two plain functions with no clock and no I/O.
//!
//! [`plan`] says what to charge, the caller asks a store, and [`decide`] reads the answers.

mod decide;
mod plan;
mod several;
mod tuning;

pub use decide::{Standing, Verdict, decide};
pub use plan::{Bearing, Denial, Plan, bearing, plan};
pub use several::plan_for_all;
pub use tuning::{Overrides, Tuning};
