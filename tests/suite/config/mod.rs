//! Configs that load, and configs that must not.

mod documents;
mod errors;
mod wording;
