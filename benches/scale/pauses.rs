//! Latency at a fixed rate, with the machine's own stalls told apart from Tidegate's.
//!
//! A hypervisor that takes a core away for a moment leaves a backlog of hundreds of milliseconds,
//! whatever the server was doing. The kernel counts that time, so the load comes in spells of a
//! second, and the spells in which it grew are known.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::common::load::Load;
use crate::common::tally::{Tally, millis};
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

/// Sends `requests` at `rate`, each from the client that `client_of` gives for its number.
pub fn measure(
    tidegate: &Tidegate,
    rate: f64,
    requests: u64,
    client_of: impl Fn(u64) -> u64,
) -> Result<Latency> {
    let before = tidegate.metrics()?;
    let (mut all, mut undisturbed, mut elapsed) = (Vec::new(), Vec::new(), Duration::ZERO);
    for first in (0..requests).step_by(rate as usize) {
        let stolen = usage::stolen_time()?;
        let spell = Load::of((requests - first).min(rate as u64)).at(rate);
        let (took, answers) =
            spell.answers(tidegate.server.address, |n| client::get("/", client_of(first + n)))?;
        if usage::stolen_time()? == stolen {
            undisturbed.extend(&answers);
        }
        all.extend(answers);
        elapsed += took;
    }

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
