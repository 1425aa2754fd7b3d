//! Latency at a fixed rate, with the machine's own stalls told apart from Tidegate's.
//!
//! A hypervisor that takes a core away for a moment leaves a backlog of hundreds of milliseconds,
//! whatever the server was doing. The kernel counts that time, so the load comes in spells of a
//! second, and the spells in which it grew are known. Other noise comes and goes over minutes, so a
//! control instance takes every other spell.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::common::load::Load;
use crate::common::metrics::Metrics;
use crate::common::tally::{Answer, Tally, millis};
use crate::common::tidegate::Tidegate;
use crate::common::{client, usage};

/// In milliseconds, at p99.9 but for the last.
pub struct Latency {
    /// As the client sees it, in the spells from which no time was stolen.
    pub request: f64,
    pub request_in_all_spells: f64,
    /// By Tidegate's histogram, rounded up to a bucket's bound.
    pub check: f64,
    pub slowest_check: f64,
}

/// An instance, and the client that its request of each number comes from.
pub type Subject<'a> = (&'a Tidegate, &'a dyn Fn(u64) -> u64);

/// Sends each of two instances `requests` at `rate`, in turns.
pub fn compare(subjects: [Subject<'_>; 2], rate: f64, requests: u64) -> Result<[Latency; 2]> {
    let [first, second] = subjects.map(Series::begin);
    let (mut first, mut second) = (first?, second?);
    for start in (0..requests).step_by(rate as usize) {
        let spell = Load::of((requests - start).min(rate as u64)).at(rate);
        first.add(spell, start)?;
        second.add(spell, start)?;
    }
    Ok([first.end()?, second.end()?])
}

struct Series<'a> {
    subject: Subject<'a>,
    before: Metrics,
    all: Vec<Answer>,
    undisturbed: Vec<Answer>,
    elapsed: Duration,
}

impl<'a> Series<'a> {
    fn begin(subject @ (tidegate, _): Subject<'a>) -> Result<Self> {
        let before = tidegate.metrics()?;
        Ok(Self { subject, before, all: vec![], undisturbed: vec![], elapsed: Duration::ZERO })
    }

    fn add(&mut self, spell: Load, start: u64) -> Result<()> {
        let ((tidegate, client_of), stolen) = (self.subject, usage::stolen_time()?);
        let (took, answers) =
            spell.answers(tidegate.server.address, |n| client::get("/", client_of(start + n)))?;
        if usage::stolen_time()? == stolen {
            self.undisturbed.extend(&answers);
        }
        self.all.extend(answers);
        self.elapsed += took;
        Ok(())
    }

    fn end(self) -> Result<Latency> {
        let Self { subject: (tidegate, _), before, all, undisturbed, elapsed } = self;
        let share = undisturbed.len() * 100 / all.len();
        ensure!(share >= 50, "the hypervisor left only {share}% of the requests undisturbed");
        let [all, undisturbed] = [all, undisturbed].map(|answers| Tally::new(elapsed, answers));
        all.require_status(&[200])?;
        let checks = tidegate.metrics()?.checks_since(&before)?;
        Ok(Latency {
            request: millis(undisturbed.p999),
            request_in_all_spells: millis(all.p999),
            check: checks.millis_at(0.999)?,
            slowest_check: checks.millis_at(1.0)?,
        })
    }
}
