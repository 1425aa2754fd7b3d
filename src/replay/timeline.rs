//! Requests over time, in a bounded number of bins however long the log is.

use crate::algorithm::Timestamp;

const MAX_BINS: usize = 240;
/// Widths of a bin in seconds, each a multiple of the last. Beyond these they double.
const WIDTHS: [u64; 11] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 21_600, 86_400];

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Bin {
    pub admitted: u64,
    pub refused: u64,
    /// Admitted, though a shadow or soft limit would have refused it.
    pub would_refuse: u64,
}

#[derive(Default)]
pub struct Timeline {
    pub first: Timestamp,
    pub last: Timestamp,
    /// In seconds.
    pub width: u64,
    pub bins: Vec<Bin>,
}

impl Timeline {
    pub fn count(&mut self, now: Timestamp, admitted: bool, objected: bool) {
        if self.bins.is_empty() {
            (self.first, self.width) = (now, 1);
        }
        self.last = now;
        let seconds = now.since(self.first).as_secs();
        while seconds / self.width >= MAX_BINS as u64 {
            self.widen();
        }
        let index = (seconds / self.width) as usize;
        self.bins.resize(self.bins.len().max(index + 1), Bin::default());
        let bin = &mut self.bins[index];
        if admitted {
            bin.admitted += 1;
            bin.would_refuse += u64::from(objected);
        } else {
            bin.refused += 1;
        }
    }

    pub fn total(&self) -> Bin {
        sum(&self.bins)
    }

    fn widen(&mut self) {
        let wider = WIDTHS.into_iter().find(|&width| width > self.width).unwrap_or(self.width * 2);
        self.bins = self.bins.chunks((wider / self.width) as usize).map(sum).collect();
        self.width = wider;
    }
}

fn sum(bins: &[Bin]) -> Bin {
    bins.iter().fold(Bin::default(), |sum, bin| Bin {
        admitted: sum.admitted + bin.admitted,
        refused: sum.refused + bin.refused,
        would_refuse: sum.would_refuse + bin.would_refuse,
    })
}
