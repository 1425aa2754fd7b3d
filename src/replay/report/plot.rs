//! Plots as inline SVG. Labels are numbers and dates, never a log's text.

use std::fmt::Write;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 170.0;
const LEFT: f64 = 48.0;
const TOP: f64 = 16.0;

/// Coordinates are given from 0 to 1, from the bottom left.
pub struct Plot {
    svg: String,
    width: f64,
}

impl Plot {
    /// `columns` is how many ordinary plots it is as wide as.
    pub fn new(columns: u8) -> Self {
        Self { svg: String::new(), width: WIDTH * f64::from(columns) }
    }

    /// Draws the scale up to at least `most`, and returns the value at its top.
    pub fn y_axis(&mut self, most: f64, suffix: &str) -> f64 {
        let magnitude = 10f64.powf((most.max(4.0) / 4.0).log10().floor());
        let steps = [1.0, 2.0, 5.0, 10.0].map(|factor| factor * magnitude);
        let step = steps.into_iter().find(|step| step * 4.0 >= most).unwrap_or(most);
        let lines = (most / step).ceil().max(1.0);
        for line in 0..=lines as u32 {
            let (y, label) = (self.y(f64::from(line) / lines), short(f64::from(line) * step));
            let _ = write!(
                self.svg,
                r#"<path class="grid" d="M{LEFT} {y:.1}H{}"/><text x="{}" y="{:.1}" text-anchor="end">{label}{suffix}</text>"#,
                self.x(1.0),
                LEFT - 6.0,
                y + 4.0
            );
        }
        lines * step
    }

    pub fn x_label(&mut self, x: f64, label: &str) {
        let anchor = if x < 0.02 {
            "start"
        } else if x > 0.98 {
            "end"
        } else {
            "middle"
        };
        let _ = write!(
            self.svg,
            r#"<text x="{:.1}" y="{}" text-anchor="{anchor}">{label}</text>"#,
            self.x(x),
            TOP + HEIGHT + 17.0
        );
    }

    pub fn bar(&mut self, class: &str, [left, right]: [f64; 2], [bottom, top]: [f64; 2]) {
        if top > bottom {
            let (x, width) = (self.x(left), (self.x(right) - self.x(left)) * 0.88);
            // Whatever happened at all is visible.
            let height = (self.y(bottom) - self.y(top)).max(1.0);
            let _ = write!(
                self.svg,
                r#"<rect class="{class}" x="{x:.1}" y="{:.1}" width="{width:.1}" height="{height:.1}"/>"#,
                self.y(bottom) - height
            );
        }
    }

    pub fn line(&mut self, points: impl Iterator<Item = (f64, f64)>) {
        let points: Vec<_> =
            points.map(|(x, y)| format!("{:.1},{:.1}", self.x(x), self.y(y))).collect();
        let _ = write!(self.svg, r#"<polyline points="{}"/>"#, points.join(" "));
    }

    pub fn marker(&mut self, x: f64, label: &str) {
        let (at, anchor) = (self.x(x), if x > 0.85 { "end" } else { "middle" });
        let _ = write!(
            self.svg,
            r#"<path class="marker" d="M{at:.1} {TOP}v{HEIGHT}"/><text x="{at:.1}" y="{}" text-anchor="{anchor}">{label}</text>"#,
            TOP - 5.0
        );
    }

    pub fn finish(self, caption: &str) -> String {
        format!(
            r#"<figure><figcaption>{caption}</figcaption><svg role="img" viewBox="0 0 {} {}">{}</svg></figure>"#,
            self.width,
            TOP + HEIGHT + 24.0,
            self.svg
        )
    }

    fn x(&self, share: f64) -> f64 {
        LEFT + share * (self.width - LEFT - 8.0)
    }

    fn y(&self, share: f64) -> f64 {
        TOP + (1.0 - share) * HEIGHT
    }
}

pub fn short(number: f64) -> String {
    match [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(size, _)| number >= *size) {
        Some((size, letter)) => format!("{}{letter}", (number / size * 10.0).round() / 10.0),
        None => format!("{}", number.round()),
    }
}
