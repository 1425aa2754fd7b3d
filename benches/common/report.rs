//! Figures beside their targets, printed as they come, in Markdown for the docs.

use anyhow::{Error, Result, ensure};

pub struct Report {
    failures: u32,
}

impl Report {
    pub fn begin() -> Self {
        print_line("Figure", "Measured", "Target", "");
        print_line("---", "---:", "---:", "---");
        Self { failures: 0 }
    }

    /// A figure that has no target of its own.
    pub fn note(&self, figure: &str, value: f64, unit: &str) {
        print_line(figure, &amount(value, unit), "", "");
    }

    pub fn at_most(&mut self, figure: &str, value: f64, target: f64, unit: &str) {
        let bound = format!("≤ {}", amount(target, unit));
        self.check(figure, &amount(value, unit), &bound, value <= target);
    }

    pub fn at_least(&mut self, figure: &str, value: f64, target: f64, unit: &str) {
        let bound = format!("≥ {}", amount(target, unit));
        self.check(figure, &amount(value, unit), &bound, value >= target);
    }

    pub fn broke(&mut self, error: &Error) {
        self.failures += 1;
        eprintln!("FAILED: {error:#}");
    }

    pub fn end(self) -> Result<()> {
        ensure!(self.failures == 0, "{} of the checks failed", self.failures);
        Ok(())
    }

    fn check(&mut self, figure: &str, value: &str, target: &str, is_met: bool) {
        self.failures += u32::from(!is_met);
        print_line(figure, value, target, if is_met { "ok" } else { "FAILED" });
    }
}

fn amount(value: f64, unit: &str) -> String {
    let decimals = if value.fract() == 0.0 || value >= 1000.0 { 0 } else { 1 };
    format!("{value:.decimals$} {unit}").trim_end().into()
}

fn print_line(figure: &str, value: &str, target: &str, verdict: &str) {
    println!("| {figure:<62} | {value:>12} | {target:>12} | {verdict:<6} |");
}
