//! `[admin]`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::config::Error;
use crate::config::key_path::KeyPath;
use crate::config::value::{Parse, Parsed, Secret, word};

/// The name of `admin.token`.
const DEFAULT_NAME: &str = "admin";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AdminSection {
    /// Serves metrics and health. Default: 127.0.0.1:8081.
    listen: Option<Parsed<SocketAddr>>,
    /// Turns on the admin API and the dashboard, for an operator named "admin".
    token: Option<Parsed<Secret>>,
    /// Further tokens, by the name that the audit shows.
    tokens: BTreeMap<String, TokenSection>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `token` and `role`")]
struct TokenSection {
    /// At least 16 characters.
    token: Parsed<Secret>,
    /// A "viewer" can only look, and an "operator" can also make changes.
    role: Parsed<Role>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
}

#[derive(Clone)]
pub struct AdminToken {
    pub name: String,
    pub role: Role,
    /// The SHA-256 of the token.
    pub digest: [u8; 32],
}

impl AdminSection {
    pub fn tokens(self, at: &KeyPath<'_>) -> Result<Vec<AdminToken>, Error> {
        let first = self.token.map(|token| {
            (DEFAULT_NAME.into(), TokenSection { token, role: Parsed(Role::Operator) })
        });
        let (at, mut tokens) = (at.key("tokens"), Vec::<AdminToken>::new());
        for (name, TokenSection { token: Parsed(Secret(token)), role: Parsed(role) }) in
            first.into_iter().chain(self.tokens)
        {
            let digest = Sha256::digest(token).into();
            if let Some(other) =
                tokens.iter().find(|other| other.digest == digest || other.name == name)
            {
                let message = format!("`{}` has this token or this name already", other.name);
                return Err(at.key(&name).error(message).help("the audit has to tell them apart"));
            }
            tokens.push(AdminToken { name, role, digest });
        }
        Ok(tokens)
    }

    pub fn listen(&self) -> Option<SocketAddr> {
        self.listen.map(|Parsed(address)| address)
    }
}

impl Parse for Role {
    const EXPECTED: &'static str = "\"viewer\" or \"operator\"";

    fn parse(text: &str) -> Result<Self, String> {
        word(text, "role", &[("viewer", Self::Viewer), ("operator", Self::Operator)])
    }
}
