//! Sends Redis what it has lost or missed, a batch at a time.

use super::Fallback;
use super::catch_up::FlushKind;
use crate::algorithm::{CallerKey, Check, LimitStatus, Scope, Timestamp};
use crate::store::redis::{CallError, Op, Operation, Reply};

/// A batch is whole shards of a table, until it has at least this many operations.
const MIN_BATCH: usize = 512;

/// One pass over what there is to send.
pub struct Flush {
    kind: FlushKind,
    generation: u64,
    step: Step,
    has_failed: bool,
}

#[derive(Clone, Copy)]
enum Step {
    Restore { lost_at: Timestamp, shard: usize },
    Refunds,
    Usage { shard: usize },
    Done,
}

impl Flush {
    fn new(kind: FlushKind, generation: u64) -> Self {
        let step = match kind {
            FlushKind::Restore { lost_at } => Step::Restore { lost_at, shard: 0 },
            FlushKind::Usage => Step::Refunds,
        };
        Self { kind, generation, step, has_failed: false }
    }

    /// An operation of the last batch had no timely reply. A restore then starts again; any other flush
    /// need not, since what was not sent is recorded anew.
    pub fn on_failure(&mut self) {
        self.has_failed |= self.kind != FlushKind::Usage;
    }
}

impl Fallback {
    /// `None` if no flush is due.
    pub fn start_flush(&self, now: Timestamp) -> Option<Flush> {
        self.with_catch_up(|catch_up| {
            let kind = catch_up.start_flush(self.unflushed.take_urgency(), now)?;
            Some(Flush::new(kind, catch_up.generation()))
        })
    }

    /// For a start or a stop, which does not wait for a flush to be due.
    pub fn start_flush_now(&self) -> Flush {
        // No generation is this late, so the flush does not count towards catching up.
        Flush::new(FlushKind::Usage, u64::MAX)
    }

    /// For when the next process has taken the unflushed usage over with the saved state.
    pub fn drop_unflushed(&self, now: Timestamp) {
        let mut shard = 0;
        while self
            .unflushed
            .take_shard(shard, |_| true, &self.memory, now, &mut Vec::new())
            .is_some()
        {
            shard += 1;
        }
    }

    /// To be called once the last batch has had its replies. An empty batch ends the flush. Each
    /// operation is a request of its own, and its result goes to [`Self::on_flushed`].
    pub fn next_batch(
        &self,
        flush: &mut Flush,
        is_reachable: impl Fn(CallerKey) -> bool,
        now: Timestamp,
    ) -> Vec<Op> {
        let generation = self.with_catch_up(|catch_up| catch_up.generation());
        if flush.generation < generation || flush.has_failed {
            return Vec::new();
        }

        let mut batch = Vec::new();
        while batch.len() < MIN_BATCH {
            flush.step = match flush.step {
                Step::Restore { lost_at, shard } => {
                    match self.replies.restore_shard(shard, &is_reachable, lost_at, now, &mut batch)
                    {
                        Some(()) => Step::Restore { lost_at, shard: shard + 1 },
                        None => Step::Done,
                    }
                }
                Step::Refunds => {
                    batch.extend(self.unflushed.take_refunds(&is_reachable));
                    if self.unflushed.is_empty() { Step::Done } else { Step::Usage { shard: 0 } }
                }
                Step::Usage { shard } => {
                    match self.unflushed.take_shard(
                        shard,
                        &is_reachable,
                        &self.memory,
                        now,
                        &mut batch,
                    ) {
                        Some(()) => Step::Usage { shard: shard + 1 },
                        None => Step::Done,
                    }
                }
                Step::Done => break,
            };
        }
        if batch.is_empty() && flush.generation == generation {
            self.with_catch_up(|catch_up| catch_up.on_flush_finished(flush.kind, now));
        }
        batch
    }

    /// `result` is final: for a call that timed out, it is the late reply or the lack of one.
    pub fn on_flushed(&self, op: Op, result: &Result<Reply, CallError>, now: Timestamp) {
        match (result, op.operation) {
            // Until all have restored, the reply may be older news than the cached one.
            (_, Operation::Restore { .. } | Operation::Ban(_)) => {}
            (Ok(reply), _) => {
                self.replies.insert_after_change(&op.check, reply, now);
                if let Some(fleet) = reply.status().filter(|_| op.check.scope == Scope::Partitioned)
                {
                    self.keep_within_fleet(&op.check, fleet, now);
                }
            }
            (Err(CallError::NotSent), Operation::Add(units)) => {
                self.record_unflushed(&op.check, self.share_of(&op.check), units, now)
            }
            (Err(CallError::NotSent), _) => self.unflushed.queue_refund(op),
            // A call that may have run is never sent again.
            (Err(_), _) => {}
        }
    }

    /// Cuts this instance's share down to what the whole fleet has left, so that an instance which
    /// joins late does not bring a fresh one.
    fn keep_within_fleet(&self, check: &Check, fleet: LimitStatus, now: Timestamp) {
        let scaled = self.share_of(check).of(check);
        let ours = self.memory.peek(&scaled.check, now).remaining / scaled.scale;
        // The reply knows nothing of what was admitted while the flush was on its way.
        let left = fleet.remaining.saturating_sub(self.unflushed.units_of(check, now));
        if ours > left {
            self.memory.add(&scaled.check, (ours - left) * scaled.scale, now);
        }
    }
}
