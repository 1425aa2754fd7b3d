//! Configs that load, and configs that must not.

mod digest;
mod documents;
mod errors;
mod wording;
