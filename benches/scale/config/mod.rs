//! Large configs: what a request costs beside its cost under a tiny one, and how long a reload is.

mod shape;

use std::time::Duration;

use anyhow::{Result, ensure};

pub use self::shape::Shape;
use crate::common::load::Load;
use crate::common::loopback;
use crate::common::report::Report;
use crate::common::tally::{median, millis};
use crate::common::tidegate::Tidegate;
use crate::lab::{self, Lab};

const SLICES: usize = 21;
const SLICE: Duration = Duration::from_millis(300);
/// The same at each large size, and spread over the config, so that only its size differs.
const ENTRIES_IN_USE: u64 = 100;
/// What a larger config may add to a request's cost, in percent: about the noise of a slice.
const TOLERANCE: f64 = 15.0;

pub fn run(lab: &Lab, report: &mut Report, shape: Shape, [usual, tenfold]: [u64; 2]) -> Result<()> {
    let start = |size| Subject::start(lab, shape, size);
    let mut subjects = [start(1)?, start(usual)?, start(tenfold)?];
    // Interleaved, so that a slow spell of the machine falls on every size.
    for _ in 0..SLICES {
        for subject in &mut subjects {
            let cost = subject.cost()?;
            subject.costs.push(cost);
        }
    }

    let [tiny, large @ ..] = &subjects;
    for subject in &subjects {
        let figure = format!("{}: CPU time per request", subject.name());
        report.note(&figure, median(subject.costs.iter().copied()), "µs");
    }
    for subject in large {
        let name = subject.name();
        let slices = subject.costs.iter().zip(&tiny.costs);
        let extra = median(slices.map(|(large, tiny)| (large / tiny - 1.0) * 100.0));
        // Expressions are promised at most twice the cost.
        let tolerance = if matches!(shape, Shape::Regexes) { 100.0 } else { TOLERANCE };
        report.at_most(&format!("{name}: cost beyond that of 1"), extra, tolerance, "%");
        report.note(&format!("{name}: memory"), subject.tidegate.server.memory()? / lab::MB, "MB");
        report.at_most(&format!("{name}: reload"), millis(subject.reload()?), 2000.0, "ms");
    }
    Ok(())
}

struct Subject {
    shape: Shape,
    size: u64,
    tidegate: Tidegate,
    costs: Vec<f64>,
}

impl Subject {
    fn start(lab: &Lab, shape: Shape, size: u64) -> Result<Self> {
        let tidegate = lab.tidegate(None, &shape.tables(size))?;
        let subject = Self { shape, size, tidegate, costs: Vec::new() };
        subject.warm_up()?;
        Ok(subject)
    }

    fn name(&self) -> String {
        format!("{}, {}", self.shape.name(), self.size)
    }

    fn request(&self, n: u64) -> String {
        self.shape.request(n % ENTRIES_IN_USE * self.size / ENTRIES_IN_USE)
    }

    /// Also makes sure that each request meets one limit, since meeting none would be cheaper.
    fn warm_up(&self) -> Result<()> {
        let tally = Load::of(2_000).run(self.tidegate.server.address, |n| self.request(n))?;
        let (requests, decisions) =
            (tally.requests(), self.tidegate.metrics()?.sum("decisions_total")?);
        ensure!(decisions == requests as f64, "{requests} requests made {decisions} decisions");
        Ok(())
    }

    /// Microseconds of CPU time per request, over one slice.
    fn cost(&self) -> Result<f64> {
        let server = &self.tidegate.server;
        let before = server.cpu_time()?;
        let tally = Load::lasting(SLICE).run(server.address, |n| self.request(n))?;
        tally.require_status(&[200])?;
        Ok(tally.micros_per_request(server.cpu_time()? - before))
    }

    /// From the signal to load a config with one more limit until that limit turns a request away.
    fn reload(&self) -> Result<Duration> {
        let added = "[limits.added]\nrate = 'deny'\nmatch = { path = '/added' }\n";
        self.tidegate.reload(&(self.shape.tables(self.size) + added))?;
        lab::wait_until(Duration::from_secs(30), || {
            let request = "GET /added HTTP/1.0\r\nHost: localhost\r\n\r\n";
            let response = loopback::exchange(self.tidegate.server.address, request)?;
            Ok(response.split(' ').nth(1) == Some("403"))
        })
    }
}
