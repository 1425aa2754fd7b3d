//! The table of results, in Markdown so that it can go straight into the docs.

use std::fmt::Display;

use crate::contender::Contender;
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
        let mut values: Vec<_> = self.samples.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
    }

    /// Requests per CPU-second as a multiple of the peer's, counting proxy and Redis together.
    fn ratio(&self, rows: &[Row]) -> Option<String> {
        let name = self.contender.peer?;
        let peer = rows.iter().find(|row| row.contender.name == name)?;
        Some(format!("{:.2}x {name}", peer.median(Sample::cpu_us) / self.median(Sample::cpu_us)))
    }

    fn cells(&self, rows: &[Row]) -> [String; 6] {
        let redis_us = self.median(|sample| sample.redis_us);
        [
            self.contender.name.clone(),
            format!("{:.1}", self.median(|sample| sample.proxy_us)),
            if redis_us > 0.0 { format!("{redis_us:.1}") } else { String::new() },
            format!("{:.0}", self.median(|sample| sample.requests_per_second)),
            format!("{:.2}", self.median(|sample| sample.p99_ms)),
            self.ratio(rows).unwrap_or_default(),
        ]
    }
}

/// Every row must have at least one sample.
pub fn print(rows: &[Row]) {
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
    println!("| {name:<27} | {proxy:>8} | {redis:>8} | {rate:>10} | {p99:>6} | {ratio:<30} |");
}
