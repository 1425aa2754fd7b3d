//! The report as one page that loads nothing. `page.html.j2` has its text.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::choice::Choice;
use super::words::{CAVEAT, NEXT_STEPS, percent, when};
use super::{Hit, LimitReport, Report};

/// How every page begins, which tells one from other files.
pub const START: &str =
    r#"<!doctype html><html lang="en"><meta charset="utf-8"><title>Tidegate replay</title>"#;
const SCRIPT: &str = include_str!("picker.js");

pub fn page(report: &Report) -> Result<String, minijinja::Error> {
    let limits: Vec<_> = report.limits.iter().map(|(name, own)| limit(name, own)).collect();
    let values = json!({
        "style": include_str!("style.css"),
        "script": SCRIPT,
        "script_hash": BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
        "report": report,
        "first": when(report.first),
        "last": when(report.last),
        "totals": report.totals_in_words(),
        "formats": report.formats_in_words(),
        "timeline": timeline(report),
        "limits": limits,
        "caveat": CAVEAT,
        "next_steps": NEXT_STEPS.replace('`', ""),
    });

    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    Ok(START.to_owned() + &environment.render_str(include_str!("page.html.j2"), Serde(values))?)
}

fn timeline(Report { timeline, bin_seconds, first, .. }: &Report) -> Value {
    let span = Duration::from_secs(bin_seconds * timeline.len() as u64);
    json!({
        "top": timeline.iter().map(|bin| bin.admitted + bin.refused).max().unwrap_or(0).max(1),
        "bin": humantime::format_duration(Duration::from_secs(*bin_seconds)).to_string(),
        "end": when(first.saturating_add(span).unwrap_or(*first)),
    })
}

fn limit(name: &str, limit: &LimitReport) -> Value {
    let lead = limit.lead();
    let choice = |choice: &Choice| {
        json!({
            "rate": choice.rate.as_ref().unwrap_or(&choice.in_words),
            "burst": choice.burst_in_words,
            "in_words": choice.in_words,
            "refused": choice.refused,
            "share": percent(choice.refused, limit.matched),
            "callers": choice.keys_refused,
            "sentence": choice.sentence,
            "toml": choice.toml,
            "is_own": limit.own_numbers == Some(choice.numbers),
            "is_lead": lead.is_some_and(|lead| lead.choice.numbers == choice.numbers),
        })
    };
    let rows = limit.alternatives.chunk_by(|one, next| one.numbers.count == next.numbers.count);
    let recommended = limit
        .recommended
        .iter()
        .map(|own| json!([own.untouched_percent.to_string(), choice(&own.choice)]));
    let hit =
        |hit: &Hit| json!([hit.who, hit.refused, hit.requests, when(hit.first), when(hit.last)]);

    json!({
        "name": name,
        "found": limit,
        "now": limit.in_words(),
        "lead": lead.map(|lead| choice(&lead.choice)),
        "spares": lead.map(|lead| lead.untouched_percent.to_string()),
        "recommended": Value::from_iter(recommended),
        "rows": Value::from_iter(rows.map(|row| Value::from_iter(row.iter().map(choice)))),
        "hits": Value::from_iter(limit.hits_to_show().iter().map(hit)),
        "peaks": Value::from_iter(limit.peak_counts.iter().map(|(top, callers)| json!([top / 2 + 1, top, callers]))),
        "most_alike": limit.peak_counts.values().max(),
    })
}
