//! Puts a log's lines in order. Servers write a line when its request ends, so a slow one is late.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Entry;
use crate::algorithm::Timestamp;

/// A line is held back until it is this far behind the newest, or this many are held.
const MAX_LATENESS: Duration = Duration::from_secs(3600);
const MAX_HELD: usize = 100_000;

#[derive(Default)]
pub struct Reorder {
    /// Most lines come in order, and just queue.
    punctual: VecDeque<Entry>,
    /// The rest, by time and then by arrival.
    late: BTreeMap<(Timestamp, u64), Entry>,
    arrivals: u64,
    released: Timestamp,
}

impl Reorder {
    /// Returns false if the entry's time has passed, and it had to be given a later one.
    pub fn push(&mut self, mut entry: Entry) -> bool {
        let in_time = entry.time >= self.released;
        entry.time = entry.time.max(self.released);
        self.arrivals += 1;
        if self.punctual.back().is_none_or(|newest| newest.time <= entry.time) {
            self.punctual.push_back(entry);
        } else {
            self.late.insert((entry.time, self.arrivals), entry);
        }
        in_time
    }

    /// Whether the earliest line has waited long enough.
    pub fn is_settled(&self) -> bool {
        // Going by the last but one, a single line with a wild date hurries nothing out.
        let newest = self.punctual.iter().nth_back(1).map(|entry| entry.time);
        let span = newest.zip(self.next_time()).map(|(newest, oldest)| newest.since(oldest));
        self.punctual.len() + self.late.len() >= MAX_HELD || span > Some(MAX_LATENESS)
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        let late = self.late.first_key_value().map(|((time, _), _)| *time);
        self.punctual.front().map(|entry| entry.time).into_iter().chain(late).min()
    }

    pub fn pop(&mut self) -> Option<Entry> {
        let time = self.next_time()?;
        self.released = time;
        // Of equal times, the punctual line came first.
        self.punctual
            .pop_front_if(|entry| entry.time == time)
            .or_else(|| self.late.pop_first().map(|(_, entry)| entry))
    }
}
