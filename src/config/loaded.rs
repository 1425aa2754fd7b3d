//! A config that has been read and validated.

use super::{AdminToken, StartupConfig};
use crate::events::Webhook;
use crate::proxy::RuntimeConfig;

pub struct Config {
    pub server: StartupConfig,
    pub rules: RuntimeConfig,
    /// Without any, the admin API is off.
    pub admin_tokens: Vec<AdminToken>,
    /// It stays set where the lookup is left out, for a command that calls no server.
    pub has_lookup: bool,
    pub webhook: Option<Webhook>,
    /// The same on instances whose configs mean the same, their own ports and logs aside.
    pub digest: String,
    /// Things that are allowed, but are probably not what was meant.
    pub warnings: Vec<String>,
}
