//! `[admin]`.

use std::net::SocketAddr;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::config::source::Source;
use crate::config::value::{Secret, Text};
use crate::config::{Error, Files};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AdminSection {
    /// Serves metrics and health. Default: 127.0.0.1:8081.
    listen: Option<Text<SocketAddr>>,
    /// Turns on the admin API and the dashboard.
    token: Option<Text<Secret>>,
}

impl AdminSection {
    pub fn token_digest(&self) -> Option<[u8; 32]> {
        self.token.as_ref().map(|Text(Secret(token))| Sha256::digest(token).into())
    }

    pub fn listen(&self) -> Option<SocketAddr> {
        self.listen.map(|Text(address)| address)
    }
}

/// How an operator's command reaches the admin API.
pub struct AdminAccess {
    pub listen: Option<SocketAddr>,
    pub token: Option<String>,
}

impl AdminAccess {
    /// Nothing else in the file is looked at, so an operator needs none of its other secrets.
    pub fn load(path: &Path) -> Result<Self, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Only {
            admin: AdminSection,
        }

        let Only { admin } = Source::read(path, &Files::default())?.deserialize_only("admin")?;
        Ok(Self { listen: admin.listen(), token: admin.token.map(|Text(Secret(token))| token) })
    }
}
