//! The report as one page that needs nothing else, and runs no script.

use std::fmt::{Result, Write};

use html_escape::encode_safe as text;

use super::plot::{Plot, short};
use super::{CAVEAT, Hit, LimitReport, Percentiles, Report, when};

pub fn page(report: &Report) -> String {
    let mut page = String::new();
    // Writing to a string does not fail.
    let _ = write_page(&mut page, report);
    page
}

fn write_page(page: &mut String, report: &Report) -> Result {
    let names: Vec<_> = report.files.iter().map(|file| &*file.name).collect();
    write!(
        page,
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>Tidegate replay</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>{}</style><h1>Tidegate replay</h1><p>{} · {} to {} UTC</p><section>"#,
        include_str!("style.css"),
        text(&names.join(", ")),
        when(report.first),
        when(report.last),
    )?;
    let totals = [
        ("Requests", report.requests),
        ("Admitted", report.admitted),
        ("Refused", report.refused),
        ("Lines skipped", report.skipped),
    ];
    figures(page, totals.map(|(name, count)| (name.into(), count)))?;
    *page += &timeline(report);
    notes(page, report.notes.iter().map(String::as_str).chain([CAVEAT]))?;
    *page += "</section>";
    report.limits.iter().try_for_each(|(name, limit)| write_limit(page, name, limit))
}

fn write_limit(page: &mut String, name: &str, limit: &LimitReport) -> Result {
    let allowance =
        limit.allowance.as_deref().unwrap_or("No config: each address was only watched");
    let mode = if limit.mode == "enforce" { String::new() } else { format!(" ({})", limit.mode) };
    write!(page, "<section><h2>{}{mode}</h2><p>{}</p>", text(name), text(allowance))?;
    let refused = if limit.mode == "enforce" { "Refused" } else { "Would refuse" };
    let counts = [
        ("Matched", limit.matched),
        (refused, limit.refused),
        ("Callers", limit.keys as u64),
        ("Callers affected", limit.keys_refused as u64),
    ];
    let Percentiles { p50, p95, p99, max } = limit.peak;
    let peaks = [("p50", p50), ("p95", p95), ("p99", p99), ("max", max)]
        .map(|(name, it)| (format!("Peak, {name}"), it));
    figures(page, counts.map(|(name, count)| (name.into(), count)).into_iter().chain(peaks))?;
    if !limit.peaks.is_empty() {
        write!(page, r#"<div class="columns">{}</div>"#, distribution(limit).concat())?;
    }
    notes(page, limit.notes.iter().map(String::as_str))?;
    if !limit.recommended.is_empty() {
        *page += r#"<h3>Recommended</h3><div class="columns">"#;
        for it in &limit.recommended {
            write!(
                page,
                "<div><p>Spares {}% of callers, and hits {}</p><pre>{}</pre></div>",
                it.untouched_percent,
                it.keys_refused,
                text(&it.toml)
            )?;
        }
        *page += "</div>";
    }
    if !limit.hardest_hit.is_empty() {
        write!(
            page,
            "<h3>Hit hardest</h3><table><tr><th>Caller<th>{refused}<th>Of<th>First<th>Last"
        )?;
        for Hit { who, requests, refused, first, last } in &limit.hardest_hit {
            write!(
                page,
                "<tr><td>{}<td>{refused}<td>{requests}<td>{}<td>{}",
                text(who),
                when(*first),
                when(*last)
            )?;
        }
        *page += "</table>";
    }
    page.write_str("</section>")
}

fn figures(page: &mut String, figures: impl IntoIterator<Item = (String, u64)>) -> Result {
    let figures: String = figures
        .into_iter()
        .map(|(name, count)| format!("<div><dt>{name}<dd>{count}</div>"))
        .collect();
    write!(page, "<dl>{figures}</dl>")
}

fn notes<'a>(page: &mut String, notes: impl IntoIterator<Item = &'a str>) -> Result {
    notes.into_iter().try_for_each(|note| write!(page, r#"<p class="note">{}</p>"#, text(note)))
}

fn timeline(Report { timeline, bin_seconds, first, .. }: &Report) -> String {
    let (mut plot, bins) = (Plot::new(2), timeline.len().max(1) as f64);
    let top = plot.y_axis(
        timeline.iter().map(|bin| bin.admitted + bin.refused).max().unwrap_or(0) as f64,
        "",
    );
    for (bin, nth) in timeline.iter().zip(0u32..) {
        let across = [f64::from(nth) / bins, f64::from(nth + 1) / bins];
        let [clear, admitted, all] =
            [bin.admitted - bin.would_refuse, bin.admitted, bin.admitted + bin.refused]
                .map(|it| it as f64 / top);
        plot.bar("admitted", across, [0.0, clear]);
        plot.bar("would", across, [clear, admitted]);
        plot.bar("refused", across, [admitted, all]);
    }
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let elapsed = std::time::Duration::from_secs_f64(share * bins * *bin_seconds as f64);
        plot.x_label(share, &when(first.saturating_add(elapsed).unwrap_or(*first)));
    }
    let width = humantime::format_duration(std::time::Duration::from_secs(*bin_seconds));
    plot.finish(&format!(
        r#"Requests per {width}: <span class="admitted">● admitted</span> <span class="refused">● refused</span> <span class="would">● would be refused</span>"#
    ))
}

/// How callers' peaks are spread, and how many of them each capacity would affect.
fn distribution(LimitReport { peaks, capacity, peak_unit, peak, .. }: &LimitReport) -> [String; 2] {
    // Peaks differ by orders of magnitude, so each step along the axis doubles.
    let steps = peak.max.max(capacity.unwrap_or(0)).max(8).next_power_of_two().ilog2() + 1;
    let position = |value: f64| (value.log2() + 1.0) / f64::from(steps);
    let above = |value: u64| peaks.len() - peaks.partition_point(|&peak| peak <= value);
    let between = |low: u64, high: u64| above(low.min(high)) - above(high);

    let (mut spread, mut affected) = (Plot::new(1), Plot::new(1));
    let bins = || (0..steps).map(|step| (step, (1u64 << step) / 2, 1u64 << step));
    let top = spread
        .y_axis(bins().map(|(_, low, high)| between(low, high)).max().unwrap_or(0) as f64, "");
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
        capacity.inspect(|&capacity| {
            plot.marker(position(capacity as f64), &format!("limit: {capacity}"))
        });
    }
    [
        spread.finish(&format!("Callers by peak use ({peak_unit})")),
        affected.finish("Callers affected, as the limit varies"),
    ]
}
