//! Refusals in the operator's own words.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Stack, run, tidegate};

const LIMIT: &str = "limits.api.rate = '1/300days'\n";

/// Gives a `templates` table, with the files in `folder`.
fn templates(folder: &TempDir, sources: &[(&str, &str)]) -> String {
    let field = |(media_type, source): &(&str, &str)| {
        let path = folder.path().join(format!("{}", source.len()));
        fs::write(&path, source).unwrap();
        format!("'{media_type}' = {path:?}")
    };
    format!("templates = {{ {} }}\n", sources.iter().map(field).collect::<Vec<_>>().join(", "))
}

#[test]
fn a_template_is_chosen_by_accept_and_by_route_and_escapes_for_its_type() {
    let folder = TempDir::new().unwrap();
    let json =
        r#"{"code": {{ status }}, "id": "{{ request_id }}", "of": "{{ limit }} {{ policy }}"}"#;
    let general = templates(
        &folder,
        &[("text/html", "\u{feff}<p>{{ request_id }}</p>"), ("application/json", json)],
    );
    let own = templates(&folder, &[("application/json", r#"{"id": {{ request_id }}}"#)]);
    let Stack { gate, .. } = &Stack::in_memory(&format!(
        "{LIMIT}response.{general}[[routes]]\npath = '/v2'\nupstream = 'http://127.0.0.1:1'\n{own}"
    ));
    gate.get("/").send();
    let refusal = |path, accept| {
        gate.get(path).header("Accept", accept).header("X-Request-Id", "<a\">").send()
    };

    let page = refusal("/", "text/html,application/xml;q=0.9,*/*;q=0.8");
    assert_eq!((page.status(), &*page.text()), (429, "<p>&lt;a&quot;&gt;</p>"));
    assert_eq!(page.header("content-type"), Some("text/html; charset=utf-8"));
    assert!(page.number("retry-after") > 0);
    for accept in ["*/*", "application/json", "text/html;q=0.1, application/*", "image/png"] {
        assert_eq!(
            refusal("/", accept).json(),
            json!({ "code": 429, "id": "<a\">", "of": "1 api" }),
            "{accept}"
        );
    }
    assert_eq!(refusal("/v2", "*/*").json(), json!({ "id": "<a\">" }));
}

#[test]
fn without_a_template_a_browser_gets_a_plain_page_and_the_rest_the_usual_body() {
    let Stack { gate, .. } = &Stack::in_memory(LIMIT);
    gate.get("/").send();
    let page = gate.get("/").header("Sec-Fetch-Mode", "navigate").send();
    assert!(
        page.text().contains("<p>Rate limit exceeded. Try again in 300 days.</p>"),
        "{}",
        page.text()
    );
    assert_eq!(gate.get("/").header("Accept", "text/html").send().json()["policy"], "api");
}

#[test]
fn a_broken_template_is_a_config_error() {
    let folder = TempDir::new().unwrap();
    for (media_type, source, advice) in [
        ("text/html", "\n{% if status %}", "line 2"),
        ("text/html", "{% if status > 500 %}{{ retry }}{% endif %}", "there is no `retry`"),
        ("application/json", "{'a': {{ status }} }", "valid JSON"),
        ("html", "a", "media type"),
    ] {
        let path = folder.path().join("tidegate.toml");
        let config = format!(
            "upstream = 'http://127.0.0.1:1'\n{LIMIT}response.{}",
            templates(&folder, &[(media_type, source)])
        );
        fs::write(&path, config).unwrap();
        let output = run(tidegate().args(["check", "-c"]).arg(path), "");
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(advice), "{source}: {said}");
    }
}
