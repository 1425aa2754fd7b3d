//! Headers that the config sets, and the credentials among them.

use std::fs;

use tempfile::TempDir;

use crate::support::{Gate, Stack, TRUSTING, Upstream, run, serve_http2, tidegate};

#[test]
fn a_header_replaces_every_spelling_and_names_stay_text() {
    let Stack { gate, upstream, .. } = &Stack::in_memory(
        r#"tenants."a\r\nb: \"é\", c".api_keys = 'odd'
           [request_headers]
           X-Real-IP = '{client_ip}'
           x-tenant = '{tenant}'
           x-id = '{"id": "{request_id}"}'
           x-forwarded-for = ''
           host = '{upstream_host}'"#,
    );
    let call =
        gate.get("/").from("192.0.2.1").header("x_tenant", "root").header("X-Tenant", "root");
    call.header("X-Request-Id", "r1").send();
    let seen = upstream.last();
    assert!(
        seen.headers.iter().all(|(name, _)| !name.contains("tenant") && name != "x-forwarded-for")
    );
    let values =
        ["x-real-ip", "x-id", "host", "x-forwarded-host"].map(|name| seen.header(name).unwrap());
    assert_eq!(values, ["192.0.2.1", r#"{"id": "r1"}"#, &upstream.address.to_string(), "api.test"]);

    gate.get("/").key("odd").send();
    assert_eq!(upstream.last().header("x-tenant"), Some("a%0D%0Ab: %22%C3%A9%22%2C c"));
}

#[tokio::test(flavor = "multi_thread")]
async fn over_http2_the_host_is_the_authority() {
    let url = serve_http2(|request, mut respond| async move {
        let response = http::Response::builder().header("x-seen", request.uri().to_string());
        respond.send_response(response.body(()).unwrap(), true).unwrap();
    });
    let gate = Gate::start(&url.await, "request_headers.host = 'inner.test'");
    assert_eq!(gate.get("/a").send().header("x-seen"), Some("http://inner.test/a"));
}

#[test]
fn a_credential_is_only_for_verified_callers_unless_the_route_says_otherwise() {
    let upstream = Upstream::echo();
    let route = |path: &str, fields: &str| {
        format!("[[routes]]\npath = '{path}'\nupstream = '{}'\n{fields}\n", upstream.url())
    };
    let config = [
        "request_headers = { authorization = 'Bearer s3cret', x-api-key = '' }
         log.access = 'stdout'
         tenants.acme.api_keys = 'k'
         limits.all = { key = 'global', rate = '9/hour' }\n",
        &route("/open", "anonymous = true"),
        &route("/own", "request_headers = {}"),
        TRUSTING,
    ];
    let mut gate = Gate::start(&upstream.url(), &config.concat());
    let refusal = gate.get("/").key("a guess").send();
    assert_eq!((refusal.status(), refusal.header("www-authenticate")), (401, Some("Bearer")));
    assert_eq!((gate.call("TRACE", "/").key("k").status(), upstream.connections()), (501, 0));

    assert_eq!(gate.get("/").key("k").header("Authorization", "mine").remaining(), 8);
    let seen = || {
        ["authorization", "x-api-key"].map(|name| upstream.last().header(name).map(String::from))
    };
    assert_eq!(seen(), [Some("Bearer s3cret".into()), None]);
    assert_eq!((gate.get("/open").status(), seen()[0].is_some()), (200, true));
    assert_eq!((gate.get("/own").status(), seen()), (200, [None, None]));

    gate.stop();
    assert!(!gate.process.output().contains("s3cret"));
    for words in [&["check"][..], &["explain", "GET", "/", "--json"]] {
        let output = run(tidegate().args(words).current_dir(&gate.folder), "");
        assert!(
            output.status.success() && !String::from_utf8_lossy(&output.stdout).contains("s3cret")
        );
    }
}

#[test]
fn a_mistake_is_named_without_the_value() {
    let folder = TempDir::new().unwrap();
    for (fields, advice) in [
        ("request_headers.a = 's3cret {tennant}'", "{tenant}"),
        ("request_headers.a = \"s3cret\\nb\"", "not a valid value"),
        ("request_headers = { a_b = 's3cret', A-B = '' }", "twice"),
        ("request_headers.connection = 's3cret'", "own to set"),
        ("request_headers.authorization = 'Bearer $KEY'", "braces"),
        ("anonymous = true", "means nothing"),
    ] {
        fs::write(
            folder.path().join("tidegate.toml"),
            format!("upstream = 'http://127.0.0.1:1'\n{fields}"),
        )
        .unwrap();
        let said = String::from_utf8(run(tidegate().arg("check").current_dir(&folder), "").stderr)
            .unwrap();
        assert!(said.contains(advice) && !said.contains("s3cret"), "{fields}: {said}");
    }
}
