//! Which of the files in `state_dir` are this process's.

use std::io;
use std::path::{self, Path};

use crate::config::Server;
use crate::store::Shelf;
use crate::store::redis::Settings;

pub struct Shelves {
    /// Shared with the other instances on this host that have the same Redis.
    pub fleet: Option<Shelf>,
    /// `None` with neither a config file nor Redis: that is a trial, which should start afresh.
    pub instance: Option<Shelf>,
}

impl Shelves {
    /// An instance is the same one if it has the same config file, addresses and Redis.
    pub fn of(server: &Server, file: Option<&Path>) -> io::Result<Self> {
        let shelf = |owner: &str| Shelf::new(server.state_dir.as_deref(), owner);
        let fleet = server.redis.as_ref().map(Settings::fleet_name);
        let file = file.map(path::absolute).transpose()?.map(|path| path.display().to_string());

        let mut instance: Vec<_> = file.into_iter().chain(fleet.clone()).collect();
        let is_trial = instance.is_empty();
        instance.extend(server.listen.iter().chain(&server.tls_listen).map(ToString::to_string));
        Ok(Self {
            fleet: fleet.as_deref().map(shelf),
            instance: (!is_trial).then(|| shelf(&instance.join("\n"))),
        })
    }

    /// Overrides and blocks are the fleet's, if there is one.
    pub fn for_decrees(&self) -> Option<Shelf> {
        self.fleet.as_ref().or(self.instance.as_ref()).cloned()
    }
}
