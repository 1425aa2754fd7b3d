//! The table of results, in Markdown so that it can go straight into the docs.

use std::fmt::Display;

use crate::common::tally::median;
use crate::contender::{Contender, Rival};
use crate::round::Sample;

pub struct Row {
    pub contender: Contender,
    pub samples: Vec<Sample>,
}

impl Row {
    pub fn new(contender: Contender) -> Self {
        Self { contender, samples: Vec::new() }
    }

    fn median(&self, figure: impl Fn(&Sample) -> f64) -> f64 {
        median(self.samples.iter().map(figure))
    }

    /// Requests per CPU-second as a multiple of a peer's, counting proxy and Redis together.
    fn ratio(&self, (peer, target): Rival, rows: &[Row]) -> String {
        let name = peer.name();
        let Some(other) = rows.iter().find(|row| row.contender.is(peer, self.contender.work))
        else {
            return format!("{name} skipped");
        };
        // Taken round by round, so that the machine's drift between rounds cancels.
        let rounds = other.samples.iter().zip(&self.samples);
        let ratio = median(rounds.map(|(theirs, ours)| theirs.cpu_us() / ours.cpu_us()));
        let verdict = target.map(|target| {
            format!(" (target {target:.1}x: {})", if ratio >= target { "met" } else { "MISSED" })
        });
        format!("{ratio:.2}x {name}{}", verdict.unwrap_or_default())
    }

    fn cells(&self, rows: &[Row]) -> [String; 6] {
        let redis_us = self.median(|sample| sample.redis_us);
        let rivals = self.contender.rivals.iter().rev();
        [
            self.contender.name.clone(),
            format!("{:.1}", self.median(|sample| sample.proxy_us)),
            if redis_us > 0.0 { format!("{redis_us:.1}") } else { String::new() },
            format!("{:.0}", self.median(|sample| sample.requests_per_second)),
            format!("{:.2}", self.median(|sample| sample.p99_ms)),
            rivals.map(|rival| self.ratio(*rival, rows)).collect::<Vec<_>>().join(", "),
        ]
    }
}

/// Every row must have at least one sample.
pub fn print(rows: &[Row]) {
    if rows.is_empty() {
        return;
    }
    println!();
    print_line(&[
        "Contender",
        "Proxy µs",
        "Redis µs",
        "Requests/s",
        "p99 ms",
        "Requests per CPU-second",
    ]);
    print_line(&["---", "---:", "---:", "---:", "---:", "---"]);
    for row in rows {
        print_line(&row.cells(rows));
    }
}

fn print_line([name, proxy, redis, rate, p99, ratio]: &[impl Display; 6]) {
    println!("| {name:<31} | {proxy:>8} | {redis:>8} | {rate:>10} | {p99:>6} | {ratio:<30} |");
}
