//! Which of the files in `state_dir` are this process's.

use crate::config::Server;
use crate::store::Shelf;
use crate::store::redis::Settings;

pub struct Shelves {
    /// Shared with the other instances on this host that have the same Redis.
    pub fleet: Option<Shelf>,
    /// `None` for the demo, which has no name.
    pub instance: Option<Shelf>,
}

impl Shelves {
    /// An instance is the same one if it has the same name, addresses and Redis.
    pub fn of(server: &Server, name: Option<&str>) -> Self {
        let shelf = |owner: &str| Shelf::new(server.state_dir.as_deref(), owner);
        let fleet = server.redis.as_ref().map(Settings::fleet_name);
        let instance = name.map(|name| {
            let mut parts = vec![name.to_owned()];
            parts.extend(fleet.clone());
            parts.extend(server.listen.iter().chain(&server.tls_listen).map(ToString::to_string));
            shelf(&parts.join("\n"))
        });
        Self { fleet: fleet.as_deref().map(shelf), instance }
    }

    /// Overrides and blocks are the fleet's, if there is one.
    pub fn for_decrees(&self) -> Option<Shelf> {
        self.fleet.as_ref().or(self.instance.as_ref()).cloned()
    }
}
