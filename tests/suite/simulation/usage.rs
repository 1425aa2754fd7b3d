//! Recorded usage in the fleet: the real buffer and outbox, sent through the faulty network.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tidegate::history::History;
use tidegate::usage::outbox::{self, Batch};
use tidegate::usage::{Account, Day, Totals, UsageBuffer};

use super::network::{Call, CallResult};
use super::world::World;

const INTERVAL: Duration = Duration::from_secs(1);
const CRASH_LOSES: Duration = Duration::from_secs(2);

/// What `lua/usage.lua` keeps.
#[derive(Clone, Default)]
pub struct UsageInRedis {
    last_ids: BTreeMap<String, i64>,
    totals: Totals,
}

impl UsageInRedis {
    pub fn add(&mut self, batch: &Batch) {
        let last = self.last_ids.entry(batch.sender.clone()).or_default();
        if batch.id > *last {
            *last = batch.id;
            batch.rows.iter().for_each(|row| self.totals += row.totals);
        }
    }
}

/// One process's part.
pub struct UsageSender {
    /// The next process on the machine has it too.
    pub disk: History,
    buffer: UsageBuffer,
    confirmed: i64,
    /// The latest comes first.
    waiting: Vec<Rc<Batch>>,
    truth: Vec<(Duration, Totals)>,
    crashed: Option<Duration>,
}

impl UsageSender {
    pub fn new(disk: History) -> Self {
        Self {
            disk,
            buffer: UsageBuffer::default(),
            confirmed: 0,
            waiting: Vec::new(),
            truth: Vec::new(),
            crashed: None,
        }
    }

    pub fn add(&mut self, totals: Totals, now: Duration) {
        self.buffer.add(
            Account { limit: "a".into(), tenant: Some("a".into()), user: None },
            Day(0),
            totals,
        );
        self.truth.push((now, totals));
    }

    pub fn stop(&mut self, id: &str, is_crash: bool, now: Duration) {
        self.crashed = is_crash.then_some(now);
        if !is_crash {
            self.save(id);
        }
    }

    fn save(&mut self, id: &str) {
        let save = |rows| {
            self.disk.run_here(|database| {
                outbox::confirm(database, self.confirmed)?;
                outbox::add(database, id, rows)
            })
        };
        self.buffer.drain(save).unwrap();
        self.waiting =
            self.disk.run_here(outbox::waiting).unwrap().into_iter().rev().map(Rc::new).collect();
    }
}

impl World {
    pub fn flush_usage(&mut self, process: usize) {
        let own = &mut self.processes[process];
        let Some(usage) = own.usage.as_mut().filter(|_| own.is_running) else { return };
        usage.save(&own.id);
        self.send_usage(process);
    }

    pub fn on_usage_result(&mut self, process: usize, batch: &Batch, result: &CallResult) {
        let usage = self.processes[process].usage.as_mut().unwrap();
        match result {
            CallResult::UsageAdded => usage.confirmed = batch.id,
            _ => usage.waiting.clear(),
        }
        self.send_usage(process);
    }

    fn send_usage(&mut self, process: usize) {
        match self.processes[process].usage.as_mut().unwrap().waiting.pop() {
            Some(batch) => self.call(process, Call::Usage(batch)),
            None => self.after(INTERVAL, move |world| world.flush_usage(process)),
        }
    }

    /// Lets each disk's backlog through, as a later start would, and compares Redis with the truth.
    pub fn judge_usage(&mut self) -> Result<(), String> {
        let (mut least, mut most, redis) =
            (Totals::default(), Totals::default(), &mut self.network.redis.usage);
        for own in &mut self.processes {
            let Some(usage) = &mut own.usage else { return Ok(()) };
            for &(time, totals) in &usage.truth {
                most += totals;
                if usage.crashed.is_none_or(|crash| time + CRASH_LOSES < crash) {
                    least += totals;
                }
            }
            if usage.crashed.is_some() {
                usage.buffer = UsageBuffer::default();
            }
            for _ in 0..2 {
                usage.save(&own.id);
                for batch in usage.waiting.iter().rev() {
                    redis.add(batch);
                    usage.confirmed = batch.id;
                }
            }
        }
        let numbers = |totals: Totals| [totals.requests, totals.refused, totals.units];
        let [least, found, most] = [least, redis.totals, most].map(numbers);
        if (0..3).all(|nth| (least[nth]..=most[nth]).contains(&found[nth])) {
            return Ok(());
        }
        Err(format!("the recorded usage is {found:?}, and not from {least:?} to {most:?}"))
    }
}
