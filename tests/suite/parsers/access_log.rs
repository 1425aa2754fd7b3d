//! What must hold for any file that is given as an access log. `fuzz/` checks the same.

use std::io::Cursor;

use tidegate::replay::read::{Log, Options};

/// Each request's time and target, and how many lines were not requests. `None` for broken gzip.
fn read(bytes: Vec<u8>) -> Option<(Vec<(u64, String)>, u64)> {
    let (mut log, mut requests) =
        (Log::new(String::new(), Cursor::new(bytes), &Options::default()).ok()?, Vec::new());
    while let Some(time) = log.next_time().ok()? {
        let entry = log.pop().unwrap();
        assert!(entry.time == time && time.on_calendar().is_some());
        let _ = (
            entry.host(),
            entry.forwarded_for(),
            entry.user_agent(),
            entry.referer(),
            entry.client_name(),
        );
        requests.push((time.as_micros(), entry.target().to_owned()));
    }
    assert_eq!(log.report.requests, requests.len() as u64);
    Some((requests, log.report.skipped + log.report.comments))
}

/// Each line is a request or is counted as skipped, with either kind of line end. Returns how many
/// were requests.
pub fn check(bytes: &[u8]) -> usize {
    let found = read(bytes.into());
    if bytes.starts_with(&[0x1f]) {
        return 0;
    }
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
    assert_eq!(found, read(lines.join(&b"\r\n"[..])));

    let (requests, skipped) = found.unwrap();
    let is_blank = |line: &[u8]| {
        String::from_utf8_lossy(line).trim_start_matches('\u{feff}').trim_ascii().is_empty()
    };
    assert_eq!(
        requests.len() + skipped as usize,
        lines.iter().filter(|line| !is_blank(line)).count()
    );
    requests.len()
}
