//! The totals that have not been saved yet.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Account, Day, Row, Totals};

#[derive(Default)]
pub struct UsageBuffer(Mutex<HashMap<(Account, Day), Totals>>);

impl UsageBuffer {
    pub fn add(&self, account: Account, day: Day, totals: Totals) {
        *self.0.lock().entry((account, day)).or_default() += totals;
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Gives everything to `save`, and keeps it if that fails.
    pub fn drain<E>(&self, save: impl FnOnce(Vec<Row>) -> Result<(), E>) -> Result<(), E> {
        let size = self.0.lock().len();
        let empty = HashMap::with_capacity_and_hasher(size, Default::default());
        let taken = std::mem::replace(&mut *self.0.lock(), empty);
        let rows = taken.iter().map(|((account, day), totals)| account.row(*day, *totals));
        save(rows.collect()).inspect_err(|_| {
            taken.into_iter().for_each(|((account, day), totals)| self.add(account, day, totals));
        })
    }
}
