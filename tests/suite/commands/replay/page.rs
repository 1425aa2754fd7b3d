//! The page that `--html` writes, in a browser.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{crowd, replay};
use crate::support::Browser;

/// Also gives what was printed.
fn open(config: &str, log: &str, flags: &[&str]) -> (Browser, String) {
    let folder = TempDir::new().unwrap();
    let page = folder.path().join("page.html");
    let (status, printed) =
        replay(config, &[log.as_bytes()], &[&["--html", page.to_str().unwrap()], flags].concat());
    assert_eq!(status, 0, "{printed}");
    let browser = Browser::start();
    browser.open(&format!("file://{}", page.display()));
    browser.shows(".note", "how clients would have reacted");
    (browser, printed)
}

#[test]
fn a_logs_text_stays_text_in_the_terminal_and_on_the_page() {
    let hostile = "<img src=x onerror=alert(1)>\u{1b}[2J";
    let entry = json!({ "time": "2026-03-05T00:00:00Z", "remote_addr": "192.0.2.1", "request": "GET / HTTP/1.1", "remote_user": hostile });
    let config = "tenants.a.api_keys = 'k'
        limits.a = { key = 'user', rate = '1/min', match.authenticated = true }
        limits.b = { rate = '9/min', except.path_regex = '^/\"><img>' }";
    let (browser, printed) = open(config, &format!("{entry}\n{entry}\n{}", crowd()), &[]);
    assert!(printed.contains("onerror") && !printed.contains('\u{1b}'), "{printed}");
    browser.shows("td", "<img src=x onerror=alert(1)>");
    let counts =
        browser.evaluate("['img', 'script'].map(it => document.querySelectorAll(it).length)");
    assert_eq!((counts, browser.complaints()), (json!([0, 1]), vec![]));
}

#[test]
fn picking_a_rate_and_a_burst_shows_the_figures_of_the_json_and_their_block() {
    let (browser, printed) =
        open("limits.a = { rate = '9/min', match.path = '/' }", &crowd(), &["--json"]);
    let found: Value = serde_json::from_str(&printed).unwrap();
    let alternatives = found["limits"]["a"]["alternatives"].as_array().unwrap();
    let shown = browser.evaluate(
        "[...document.querySelectorAll('.grid td')].map(({ dataset }) => {
            const [rate, burst] = document.querySelectorAll('select');
            [rate.value, burst.value] = [dataset.rate, dataset.burst];
            burst.dispatchEvent(new Event('change', { bubbles: true }));
            return ['output', 'pre', '.picked'].map(it => document.querySelector(it).textContent);
        })",
    );
    assert_eq!(shown.as_array().unwrap().len(), alternatives.len());
    for (shown, it) in shown.as_array().unwrap().iter().zip(alternatives) {
        let [sentence, block, cell] = [0, 1, 2].map(|nth| shown[nth].as_str().unwrap());
        let (refused, callers) = (&it["refused"], &it["keys_refused"]);
        assert!(
            sentence.contains(&format!("refuse {refused} of"))
                && sentence.contains(&format!("from {callers} of 400")),
            "{sentence}"
        );
        assert!(cell.starts_with(&format!("{refused} {callers} caller")), "{cell}");
        let numbers = format!("rate = {}\nburst = {}", it["rate"], it["burst"]);
        assert_eq!(
            block,
            format!("[limits.a]\n{numbers}\nmode = \"shadow\"\nmatch = {{ path = \"/\" }}\n")
        );
    }
    assert!(browser.complaints().is_empty());
}
