//! Configs that load, and configs that must not.

mod digest;
mod errors;
mod tenants_file;
mod wording;
