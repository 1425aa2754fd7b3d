//! How an operator's command reaches the admin API.

use std::net::SocketAddr;
use std::path::Path;

use super::loader::Source;
use super::value::{Parsed, Secret};
use super::{Error, WatchedFiles};

pub struct AdminAccess {
    pub listen: Option<SocketAddr>,
    pub token: Option<String>,
}

impl AdminAccess {
    /// Only the fields that are needed are looked at, so an operator needs no other secret. Where
    /// the config has named tokens, `own_token` says which of them is asking.
    pub fn load(path: &Path, own_token: Option<String>) -> Result<Self, Error> {
        let files = WatchedFiles::default();
        let source = Source::read(path, &files)?;
        let listen: Option<Parsed<SocketAddr>> = source.deserialize_field("admin", "listen")?;
        let token = match own_token.filter(|_| source.has_field("admin", "tokens")) {
            Some(own) => Some(own),
            None => source.deserialize_field("admin", "token")?.map(|Parsed(Secret(token))| token),
        };
        Ok(Self { listen: listen.map(|Parsed(address)| address), token })
    }
}
