//! The report's figures as plots.

use std::time::Duration;

use super::plot::{Plot, short};
use super::{LimitReport, Report, when};

pub fn timeline(Report { timeline, bin_seconds, first, .. }: &Report) -> String {
    let (mut plot, bins) = (Plot::new(2), timeline.len().max(1) as f64);
    let busiest = timeline.iter().map(|bin| bin.admitted + bin.refused).max().unwrap_or(0);
    let top = plot.y_axis(busiest as f64, "");

    for (bin, nth) in timeline.iter().zip(0u32..) {
        let across = [f64::from(nth) / bins, f64::from(nth + 1) / bins];
        let [clear, admitted, all] =
            [bin.admitted - bin.would_refuse, bin.admitted, bin.admitted + bin.refused]
                .map(|count| count as f64 / top);
        plot.bar("admitted", across, [0.0, clear]);
        plot.bar("would", across, [clear, admitted]);
        plot.bar("refused", across, [admitted, all]);
    }

    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let elapsed = Duration::from_secs_f64(share * bins * *bin_seconds as f64);
        plot.x_label(share, &when(first.saturating_add(elapsed).unwrap_or(*first)));
    }

    let width = humantime::format_duration(Duration::from_secs(*bin_seconds));
    plot.finish(&format!(
        r#"Requests per {width}: <span class="admitted">● admitted</span> <span class="refused">● refused</span> <span class="would">● would be refused</span>"#
    ))
}

/// How callers' peaks are spread, and how many of them each capacity would affect.
pub fn distribution(
    LimitReport { peaks, capacity, peak_unit, peak, .. }: &LimitReport,
) -> [String; 2] {
    // Peaks differ by orders of magnitude, so each step along the axis doubles.
    let steps = peak.max.max(capacity.unwrap_or(0)).max(8).next_power_of_two().ilog2() + 1;
    let position = |value: f64| (value.log2() + 1.0) / f64::from(steps);
    let above = |value: u64| peaks.len() - peaks.partition_point(|&peak| peak <= value);
    let between = |low: u64, high: u64| above(low.min(high)) - above(high);

    let (mut spread, mut affected) = (Plot::new(1), Plot::new(1));
    let bins = || (0..steps).map(|step| (step, (1u64 << step) / 2, 1u64 << step));
    let fullest = bins().map(|(_, low, high)| between(low, high)).max().unwrap_or(0);
    let top = spread.y_axis(fullest as f64, "");
    for (step, low, high) in bins() {
        let across = [step, step + 1].map(|edge| f64::from(edge) / f64::from(steps));
        let [within, all] =
            [high.min(capacity.unwrap_or(high)), high].map(|edge| between(low, edge) as f64 / top);
        spread.bar("admitted", across, [0.0, within]);
        spread.bar("refused", across, [within, all]);
    }

    let percent = |value: f64| above(value as u64) as f64 * 100.0 / peaks.len() as f64;
    let top = affected.y_axis(percent(1.0), "%");
    let samples = (0..=(steps - 1) * 16).map(|sixteenth| 2f64.powf(f64::from(sixteenth) / 16.0));
    affected.line(samples.map(|value| (position(value), percent(value) / top)));

    for plot in [&mut spread, &mut affected] {
        for (_, _, high) in bins().step_by(steps.div_ceil(12) as usize) {
            plot.x_label(position(high as f64), &short(high as f64));
        }
        if let Some(capacity) = *capacity {
            plot.marker(position(capacity as f64), &format!("limit: {capacity}"));
        }
    }
    [
        spread.finish(&format!("Callers by peak use ({peak_unit})")),
        affected.finish("Callers affected, as the limit varies"),
    ]
}
