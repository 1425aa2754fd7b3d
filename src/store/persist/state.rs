//! Finds a service's saved state at the start, and reads it back.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{anyhow, bail};
use tracing::{info, warn};

use super::database::Database;
use super::folder::{Folder, HANDOVER, Service};
use super::legacy::{self, LegacyFiles};
use super::saved_map::{Items, SavedMap};
use super::table_log::TableLog;
use crate::algorithm::Timestamp;
use crate::store::SharedStore;
use crate::store::replicated_map::keep_later;

/// All that is saved besides the tables of keys.
#[derive(Clone, Default)]
pub struct SavedMaps {
    pub overrides: SavedMap,
    pub fleet: SavedMap,
    service: SavedMap,
}

impl SavedMaps {
    pub fn set_service(&self, service: &Service) {
        self.service.set("service", service);
    }

    pub(super) fn sections(&self) -> [(&'static str, &SavedMap); 3] {
        [("overrides", &self.overrides), ("fleet", &self.fleet), ("service", &self.service)]
    }

    /// Also returns whether all could be read.
    fn read(database: &Database) -> (Self, bool) {
        let (maps, mut sections) = (Self::default(), BTreeMap::<String, Items>::new());
        let is_whole = database.read_items(|record| {
            let value = String::from_utf8_lossy(&record.value).into();
            sections.entry(record.section).or_default().insert(record.name, value);
        });
        for (section, map) in maps.sections() {
            map.replace(sections.remove(section).unwrap_or_default());
        }
        (maps, is_whole)
    }
}

/// What a folder's database says of itself.
struct Found {
    folder: Folder,
    service: Service,
    maps: SavedMaps,
    saved: SystemTime,
}

impl Found {
    fn read(folder: Folder) -> Option<Self> {
        let (maps, _) = SavedMaps::read(&Database::open(&folder.database()).ok()?);
        let saved = folder.database().metadata().ok()?.modified().ok()?;
        Some(Self { service: maps.service.get("service")?, folder, maps, saved })
    }
}

pub struct State {
    pub maps: SavedMaps,
    pub(super) folder: Folder,
    /// `None` if everything has to be written anew.
    pub(super) database: Option<Database>,
    /// One for each of the backend's tables.
    pub(super) logs: Vec<TableLog>,
    /// Files to rename, and files to delete, once a new database has been written.
    pub(super) damaged: Vec<PathBuf>,
    pub(super) migrated: Vec<PathBuf>,
    legacy_counts: Option<PathBuf>,
}

impl State {
    /// Reads all but the counts. State that cannot be read is no reason not to serve, so this
    /// fails only if it is unclear which state is this service's.
    pub fn open(state_dir: &Path, service: &Service) -> anyhow::Result<Self> {
        let LegacyFiles { counts, overrides, fleet } = LegacyFiles::of(state_dir, service);
        let own = Folder::of(state_dir, service);
        let has_own_files = counts.is_some() || (overrides.is_some() && service.redis.is_none());
        let is_new = !own.path.exists() && !has_own_files;
        let folder = match is_new.then(|| adopt(state_dir, service)).transpose()?.flatten() {
            Some(earlier) => earlier.renamed(own),
            None => own.lock_or_next(),
        };

        let mut state = Self {
            maps: SavedMaps::default(),
            folder,
            database: None,
            logs: Vec::new(),
            damaged: Vec::new(),
            migrated: Vec::new(),
            legacy_counts: counts,
        };
        state.read_database();
        if service.redis.is_some() {
            state.learn_from_fleet(state_dir, service);
        }
        if let Some(path) = overrides {
            state.migrate(&path, legacy::read_overrides(&path, &state.maps.overrides));
        }
        if let Some(path) = fleet {
            state.migrate(&path, legacy::read_fleet_size(&path, &state.maps.fleet));
        }
        state.maps.set_service(service);
        Ok(state)
    }

    pub fn folder(&self) -> &Path {
        &self.folder.path
    }

    /// For before the first request. With `fresh`, the counts and bans are dropped instead.
    pub fn restore_counts(&mut self, store: &SharedStore, fresh: bool, now: Timestamp) {
        let tables = store.saved_tables();
        self.logs = tables.iter().map(|_| TableLog::default()).collect();
        if let Some(database) = self.database.as_ref().filter(|_| !fresh) {
            let mut is_decoded = true;
            let is_read = database.read_counts(|record| {
                let mut logs = tables.iter().zip(&mut self.logs);
                let Some(((_, table), log)) = logs.find(|((name, _), _)| *name == record.section)
                else {
                    return;
                };
                log.note_restored(record.value.len());
                is_decoded &= table.restore(&record.value, now).is_ok();
            });
            if !(is_read && is_decoded && database.is_sound()) {
                self.note_damage(self.folder.database(), "some counts cannot be read");
            }
        }
        if let Some(path) = self.legacy_counts.take() {
            let read = if fresh { Ok(()) } else { legacy::read_counts(&path, store, now) };
            self.migrate(&path, read);
        }

        let path = self.folder.path.display();
        let keys = tables.iter().map(|(_, table)| table.live_keys(now)).max().unwrap_or(0);
        if fresh {
            info!(%path, "dropped the saved counts and bans; any in Redis stand");
        } else if self.database.is_some() || !self.migrated.is_empty() {
            info!(%path, keys, "restored the saved state");
        } else {
            info!(%path, "no saved state was found; keeping it here from now on");
        }
        if fresh || !self.damaged.is_empty() || !self.migrated.is_empty() {
            self.database = None;
        }
    }

    fn read_database(&mut self) {
        let path = self.folder.database();
        if !path.exists() {
            return;
        }
        match Database::open(&path) {
            Ok(database) => {
                let is_whole;
                (self.maps, is_whole) = SavedMaps::read(&database);
                self.database = Some(database);
                if !is_whole {
                    self.note_damage(path, "some overrides or blocks may be missing");
                }
            }
            Err(cause) => self.note_damage(path, cause),
        }
    }

    /// Other instances on this host with the same Redis may have heard from it later than we have.
    fn learn_from_fleet(&self, state_dir: &Path, service: &Service) {
        let mut fleet: Vec<_> =
            Folder::all(state_dir).into_iter().filter_map(Found::read).collect();
        fleet.retain(|other| other.service.redis == service.redis);
        fleet.sort_by_key(|other| other.saved);
        for Found { maps, .. } in fleet {
            keep_later(&self.maps.overrides, Items::clone(&maps.overrides.items()));
            if let Some(size) = maps.fleet.get::<u32>("size") {
                self.maps.fleet.set("size", &size);
            }
        }
    }

    fn migrate(&mut self, path: &Path, read: anyhow::Result<()>) {
        match read {
            Ok(()) => self.migrated.push(path.into()),
            Err(cause) => self.note_damage(path.into(), cause),
        }
    }

    fn note_damage(&mut self, path: PathBuf, cause: impl Display) {
        warn!(path = %path.display(), %cause, "saved state is damaged; using what can be read");
        if !self.damaged.contains(&path) {
            self.damaged.push(path);
        }
    }
}

/// Locks the state that this service left under another config path or other listeners.
fn adopt(state_dir: &Path, service: &Service) -> anyhow::Result<Option<Folder>> {
    let (mut candidates, deadline) = (Vec::new(), Instant::now() + HANDOVER);
    for mut found in Folder::all(state_dir).into_iter().filter_map(Found::read) {
        if !service.continues(&found.service) {
            if service.config == found.service.config {
                let path = found.folder.path.display();
                warn!(%path, "this config's saved state is for another upstream or store; not using it");
            }
        } else if found.folder.lock(deadline).is_ok() {
            candidates.push(found);
        }
    }

    if candidates.len() > 1 {
        let describe = |found: &Found| {
            format!("{} (of {})", found.folder.path.display(), found.service.config)
        };
        let list = candidates.iter().map(describe).collect::<Vec<_>>().join(", ");
        let advice = "delete those that are not its own, or give it a state_dir to itself";
        bail!(anyhow!("{list}; {advice}").context("several saved states could be this service's"));
    }
    Ok(candidates.pop().map(|Found { folder, service, .. }| {
        info!(config = service.config, "adopting the state of an earlier config or listener");
        folder
    }))
}
