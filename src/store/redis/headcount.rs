//! The fleet's size on disk, for a start at which Redis cannot be asked.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest as _, Sha256};
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tracing::warn;

use super::Settings;

/// A fleet that is stopped one instance at a time is not remembered as a fleet of one.
const SHRINK_AFTER: Duration = Duration::from_secs(60);

pub struct Headcount {
    file: Option<PathBuf>,
    /// What the file says, or would if it could be written.
    kept: u32,
    /// Since when the fleet has been smaller than that, and its largest size since.
    smaller: Option<(Instant, u32)>,
}

impl Headcount {
    /// A file that cannot be read says no more than a missing one.
    pub fn load(settings: &Settings) -> Self {
        let fleet = format!("{} {} {}", settings.servers, settings.login.db, settings.prefix);
        let name = format!("fleet-{}", hex::encode(&Sha256::digest(fleet)[..8]));
        let file = settings.state_dir.as_ref().map(|folder| folder.join(name));

        let text = file.as_ref().and_then(|file| fs::read_to_string(file).ok());
        let kept = text.and_then(|text| text.trim().parse().ok());
        let kept = kept.filter(|kept| (1..=Settings::MAX_INSTANCES).contains(kept));
        Self { file, kept: kept.unwrap_or(1), smaller: None }
    }

    pub fn instances(&self) -> u32 {
        self.kept
    }

    pub fn note(&mut self, instances: u32, now: Instant) {
        if !self.changes_to(instances, now) {
            return;
        }
        let (file, instances) = (self.file.clone(), self.kept);
        // A slow disk must not hold up the heartbeat.
        spawn_blocking(move || {
            let file = file.ok_or_else(|| io::Error::other("there is no home folder"));
            if let Err(cause) = file.and_then(|file| write(&file, instances)) {
                warn!(%cause, "cannot save the fleet's size; set redis.state_dir");
            }
        });
    }

    fn changes_to(&mut self, mut instances: u32, now: Instant) -> bool {
        if instances < self.kept {
            let (since, largest) = self.smaller.get_or_insert((now, instances));
            *largest = instances.max(*largest);
            if now < *since + SHRINK_AFTER {
                return false;
            }
            instances = *largest;
        }
        self.smaller = None;
        std::mem::replace(&mut self.kept, instances) != instances
    }
}

/// All at once, since other instances on this host share the file.
fn write(file: &Path, instances: u32) -> io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    let draft = file.with_extension(format!("{:x}", fastrand::u64(..)));
    fs::write(&draft, format!("{instances}\n"))?;
    fs::rename(draft, file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_kept_at_once_and_a_smaller_fleet_only_once_it_has_lasted() {
        let mut headcount = Headcount { file: None, kept: 1, smaller: None };
        let start = Instant::now();
        for (seconds, instances, changes) in [
            (0, 1, false),
            (1, 3, true),
            (2, 2, false),
            (50, 3, false),
            (70, 2, false),
            (129, 1, false),
            (130, 1, true),
            (131, 1, false),
        ] {
            let now = start + Duration::from_secs(seconds);
            assert_eq!(headcount.changes_to(instances, now), changes, "at {seconds} s");
        }
        assert_eq!(headcount.instances(), 2);
    }
}
