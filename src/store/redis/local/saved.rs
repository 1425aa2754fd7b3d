//! What an instance with Redis keeps for its next start.

use std::io;

use crate::algorithm::Timestamp;
use crate::store::disk::{Reader, Writer};
use crate::store::redis::Shared;

impl Shared {
    pub(in crate::store) fn is_empty(&self) -> bool {
        let Self { local, heard, arrivals, ledger, .. } = self;
        local.is_empty() && heard.is_empty() && arrivals.is_empty() && ledger.is_empty()
    }

    /// Redis's last answers too, since it may be gone by the next start.
    pub(in crate::store) fn save(&self, writer: &mut Writer) -> io::Result<()> {
        writer.put(&self.fleet.seat())?;
        self.local.save(writer)?;
        self.heard.save(writer)?;
        self.arrivals.save(writer)?;
        self.ledger.save(writer)
    }

    pub(in crate::store) fn restore(&self, reader: &mut Reader, now: Timestamp) -> io::Result<()> {
        self.fleet.inherit(reader.take()?);
        self.local.restore(reader, now)?;
        self.heard.restore(reader, now)?;
        self.arrivals.restore(reader, now)?;
        self.ledger.restore(reader, now)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::sync::Arc;
    use std::time::Duration;

    use flate2::read::GzDecoder;
    use prometheus::Registry;
    use redis::ConnectionAddr;
    use sha2::{Digest as _, Sha256};
    use tempfile::TempDir;

    use super::*;
    use crate::algorithm::{Algorithm, Check, Digest, Quota, Rate, Ration, Share};
    use crate::store::redis::fleet::Seat;
    use crate::store::redis::local::Owed;
    use crate::store::redis::{Login, Servers, Settings};
    use crate::store::{Backend, Counts, Shelf};

    const NOW: Timestamp = Timestamp::from_micros(1_800_000_000_000_000);
    const HOUR: Duration = Duration::from_secs(3600);

    fn empty() -> Arc<Shared> {
        let settings = Settings {
            servers: Servers::Single(ConnectionAddr::Unix("unused".into())),
            login: Login::default(),
            ca: None,
            prefix: "tidegate".into(),
            timeout: HOUR,
            expected_instances: 1,
        };
        Arc::new(Shared::new(settings, 100, Shelf::default(), &Registry::new()).unwrap())
    }

    /// Has a value of every type that is saved.
    fn busy() -> Arc<Shared> {
        let (shared, rate) = (empty(), Rate::new(3, HOUR).unwrap());
        let windows = Algorithm::RATES.map(|algorithm| Quota::window(algorithm, rate));
        let seat = Seat { roster: 9, share: Share::WHOLE };
        shared.fleet.inherit(seat);
        for quota in windows.into_iter().chain([Quota::leaky_bucket(rate, 2, 1)]).flatten() {
            let check = Check::new(&"n".repeat(64), Digest([7; 12]), quota);
            let check = Check { cost: 2, ban: Some(HOUR), ..check };
            let [_, refusal] =
                [(); 2].map(|()| shared.local.charge(std::slice::from_ref(&check), NOW)[0]);
            let refusal = refusal.outcome().unwrap();
            shared.heard.remember(&check, refusal, NOW, NOW);
            shared.arrivals.keep(&check, Ration::Fills(HOUR), NOW, refusal, NOW);
            shared.ledger.owe(
                &shared,
                &check,
                Owed { admitted: 1, further: 1, ban: Some(seat) },
                NOW,
            );
        }
        shared
    }

    fn counts(shared: Arc<Shared>, folder: &TempDir) -> Counts {
        Counts::new(Backend::Redis(shared), Shelf::new(Some(folder.path()), ""))
    }

    #[test]
    fn format_1_stays_as_it_is_and_is_read_whole() {
        let folder = TempDir::new().unwrap();
        let saved = |counts: &Counts| {
            counts.save();
            let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
            let mut bytes = Vec::new();
            io::copy(&mut GzDecoder::new(File::open(path).unwrap()), &mut bytes).unwrap();
            hex::encode(&Sha256::digest(bytes)[..8])
        };

        let (first, next) = (saved(&counts(busy(), &folder)), counts(empty(), &folder));
        assert_eq!(first, "27a416fcc9e33181", "a saved type has changed, which takes a new FORMAT");
        next.restore(NOW);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
        assert_eq!(saved(&next), first);
    }

    #[test]
    fn slots_that_were_held_at_the_stop_are_free() {
        let (folder, last, next) = (TempDir::new().unwrap(), busy(), empty());
        let check = Check::new("a", Digest([7; 12]), Quota::concurrency(1).unwrap());
        last.local.add(&check, 1, NOW);
        counts(last, &folder).save();
        counts(next.clone(), &folder).restore(NOW);
        assert!(!next.is_empty() && next.local.peek(&check, NOW).wait.is_none());
    }
}
