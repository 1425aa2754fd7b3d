//! Figures in words, the same in the terminal and on the page.

use crate::algorithm::Timestamp;

pub const CAVEAT: &str = "A log cannot show how clients would have reacted to a refusal. Real ones \
    may retry, slow down or give up.";

pub const NEXT_STEPS: &str = "Put one block at a time in the config, and replay again. In shadow mode it refuses nobody, so to keep \
    an enforced limit of this name meanwhile, give the new one another. Watch what it would refuse \
    for a few days, and then remove `mode`.";

pub fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// Never 0% for something, nor 100% for less than all.
pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        ..0.05 if part > 0 => "under 0.1%".into(),
        99.95.. if part < whole => "over 99.9%".into(),
        share => format!("{share:.1}%"),
    }
}

pub fn cost([refused, matched]: [u64; 2], [hit, callers]: [usize; 2]) -> String {
    let (requests, share) = (count(matched, "request"), percent(refused, matched));
    format!("{refused} of {requests} ({share}), from {hit} of {}", count(callers as u64, "caller"))
}

/// To the second, in UTC.
pub fn when(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn instant(time: Timestamp) -> jiff::Timestamp {
    time.on_calendar().unwrap_or_default()
}
