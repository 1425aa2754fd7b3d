//! When decisions go back to Redis after an outage.
//!
//! Redis does not know what the instances admitted without it, and would hand that out again. So
//! each instance keeps to its share until all of them have been through the phases of [`Phase`],
//! which they announce in their heartbeats. After a loss of data, nobody flushes until everybody has
//! restored, because flushed usage is added to what was restored.

use std::time::Duration;

use foldhash::HashMap;

use super::membership::{Member, Phase};
use crate::algorithm::Timestamp;
use crate::store::redis::Marker;

/// Between heartbeats, and between flushes. While catching up, both are made at every tick.
const INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait for instances that have not been heard from since the outage.
const SILENCE: Duration = Duration::from_secs(2);
/// One instance that cannot finish must not keep the fleet from Redis.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The second flush has what was admitted during the first, which may have been long.
const FLUSHES: u8 = 2;

#[derive(Default)]
pub struct CatchUp {
    active: Option<Progress>,
    /// Counts the outages, so that a flush from before the latest can be told apart.
    generation: u64,
    /// When each marker was created, by its hash slot.
    markers: HashMap<u16, Timestamp>,
    announced: Phase,
    last_heartbeat: Timestamp,
    last_flush: Timestamp,
}

struct Progress {
    began: Timestamp,
    reconnected: Timestamp,
    follows_data_loss: bool,
    /// When Redis lost its data, by its clock, until this instance has restored what it knew.
    unrestored_loss: Option<Timestamp>,
    own: Phase,
    /// That of the slowest other instance.
    others: Phase,
    flushes_left: u8,
    /// By Redis's clock. Another instance's earlier heartbeat may be from before the outage.
    first_heartbeat: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushKind {
    Restore { lost_at: Timestamp },
    Usage,
}

impl CatchUp {
    pub fn is_active(&self) -> bool {
        self.active.is_some()
    }

    pub fn follows_data_loss(&self) -> bool {
        self.active.as_ref().is_some_and(|progress| progress.follows_data_loss)
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Returns whether the marker shows a loss of data.
    pub fn on_marker(&mut self, marker: Marker, after_outage: bool, now: Timestamp) -> bool {
        let known = self.markers.insert(marker.hash_slot, marker.created);
        let has_lost_data = known.is_some_and(|known| known != marker.created);
        if !has_lost_data && !after_outage {
            return false;
        }
        // A connection that keeps failing does not prolong the wait after a loss of data.
        let earlier_loss = self.active.take().filter(|earlier| earlier.follows_data_loss);
        let unrestored_loss = if has_lost_data {
            Some(marker.created)
        } else {
            earlier_loss.as_ref().and_then(|earlier| earlier.unrestored_loss)
        };
        self.generation += 1;
        self.active = Some(Progress {
            began: earlier_loss
                .as_ref()
                .filter(|_| !has_lost_data)
                .map_or(now, |earlier| earlier.began),
            reconnected: now,
            follows_data_loss: has_lost_data || earlier_loss.is_some(),
            unrestored_loss,
            own: if unrestored_loss.is_some() { Phase::Restoring } else { Phase::Flushing },
            others: Phase::Restoring,
            flushes_left: FLUSHES,
            first_heartbeat: None,
        });
        has_lost_data
    }

    pub fn start_heartbeat(&mut self, now: Timestamp) -> Option<Phase> {
        self.finish_if_done(now);
        let phase = self.active.as_ref().map_or(Phase::Ready, |progress| progress.own);
        if !self.is_active()
            && phase == self.announced
            && is_within(self.last_heartbeat, INTERVAL, now)
        {
            return None;
        }
        (self.announced, self.last_heartbeat) = (phase, now);
        Some(phase)
    }

    /// `expected` is how many other instances there were before the outage.
    pub fn on_heartbeat<'m>(
        &mut self,
        redis_now: Timestamp,
        others: impl Iterator<Item = &'m Member>,
        expected: usize,
        now: Timestamp,
    ) {
        let Some(progress) = &mut self.active else { return };
        let since = *progress.first_heartbeat.get_or_insert(redis_now);
        let (mut heard, mut slowest) = (0, Phase::Ready);
        for other in others.filter(|other| other.last_heartbeat >= since) {
            heard += 1;
            slowest = slowest.min(other.phase);
        }
        let is_waiting = heard < expected && is_within(progress.reconnected, SILENCE, now);
        progress.others = if is_waiting { Phase::Restoring } else { slowest };
        self.finish_if_done(now);
    }

    /// `None` if no flush is due, or it has to wait for the other instances.
    pub fn start_flush(&mut self, is_urgent: bool, now: Timestamp) -> Option<FlushKind> {
        let kind = match self.active {
            Some(Progress { unrestored_loss: Some(lost_at), .. }) => FlushKind::Restore { lost_at },
            Some(Progress { follows_data_loss: true, others: Phase::Restoring, .. }) => {
                return None;
            }
            None if !is_urgent && is_within(self.last_flush, INTERVAL, now) => return None,
            _ => FlushKind::Usage,
        };
        self.last_flush = now;
        Some(kind)
    }

    pub fn on_flush_finished(&mut self, kind: FlushKind, now: Timestamp) {
        let Some(progress) = &mut self.active else { return };
        if kind == FlushKind::Usage {
            progress.flushes_left = progress.flushes_left.saturating_sub(1);
        } else {
            progress.unrestored_loss = None;
        }
        progress.own = if progress.flushes_left == 0 { Phase::Ready } else { Phase::Flushing };
        self.finish_if_done(now);
    }

    fn finish_if_done(&mut self, now: Timestamp) {
        let Some(Progress { own, others, began, .. }) = self.active else { return };
        if own.min(others) == Phase::Ready || !is_within(began, TIMEOUT, now) {
            // What was admitted since the last flush is flushed at the next tick.
            (self.active, self.last_flush) = (None, Timestamp::EPOCH);
        }
    }
}

/// A clock that has been set back ends the wait, rather than making it longer.
fn is_within(start: Timestamp, span: Duration, now: Timestamp) -> bool {
    (start..start + span).contains(&now)
}
