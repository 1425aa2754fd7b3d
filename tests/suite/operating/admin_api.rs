//! The admin API's guard, and its OpenAPI document.

use std::fs;

use serde_json::{Value, json};

use crate::support::{ADMIN, Call, Gate, Stack, TOKEN, run, tidegate};

#[test]
fn the_api_needs_its_token_and_is_off_without_one() {
    let Stack { gate, .. } = &Stack::in_memory(ADMIN);
    for path in ["/api/status", "/api/openapi.json", "/api/nothing"] {
        let call = Call::new(gate.admin, "GET", path);
        for wrong in [
            "Bearer ",
            "Bearer a-token",
            &format!("Bearer {TOKEN}x"),
            &format!("Basic {TOKEN}"),
            TOKEN,
        ] {
            assert_eq!(call.clone().header("Authorization", wrong).status(), 401);
        }
        assert_eq!(call.status(), 401);
    }
    assert_eq!(gate.api("POST", "/api/inspect", &" ".repeat(20_000)).status(), 413);
    assert!(!gate.api("POST", "/api/inspect", r#"{"who":"a-secret"}"#).text().contains("secret"));
    assert_eq!(Stack::in_memory("").gate.api("GET", "/api/status", "").status(), 404);
}

#[test]
fn the_api_cannot_be_reached_through_the_proxy_even_by_a_route() {
    let Stack { gate, .. } = &Stack::in_memory(ADMIN);
    let front = Gate::start(&format!("http://{}", gate.admin), "");
    let call = front.get("/api/status").header("Authorization", &format!("Bearer {TOKEN}"));
    assert_eq!([call.status(), call.header("Connection", "via").status()], [403, 403]);
}

#[test]
fn commands_find_the_api_in_the_config_without_its_other_secrets() {
    let Stack { gate, .. } = &Stack::in_memory(ADMIN);
    let path = gate.folder.path().join("operator.toml");
    fs::write(
        &path,
        format!("redis.password = '${{UNSET}}'\n{ADMIN}admin.listen = '{}'", gate.admin),
    )
    .unwrap();
    assert!(run(tidegate().args(["status", "-c"]).arg(path), "").status.success());
}

#[test]
fn every_request_and_reply_is_as_the_openapi_document_says() {
    let config =
        "limits.a = { rate = '1/hour', ban = '1h' }\nlimits.b = { key = 'host', rate = '9/s' }";
    let Stack { gate, .. } = &Stack::with_redis(&[ADMIN, config].concat());
    gate.get("/").admitted(2);
    let document = gate.api("GET", "/api/openapi.json", "").json();
    let conforms = |value: &Value, path: &str, pointer: &str| {
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        compiler.add_resource("urn:api", document.clone()).unwrap();
        let location = format!("urn:api#/paths/{}/{pointer}/schema", path.replace('/', "~1"));
        let schema = compiler.compile(&location, &mut schemas).unwrap();
        schemas.validate(value, schema).is_ok()
    };

    let who = json!({ "ip": "127.0.0.1" });
    let calls = [
        ("/api/status", Value::Null),
        ("/api/top", Value::Null),
        (
            "/api/override",
            json!({ "who": who, "limit": "a", "numbers": { "rate": "2/s" }, "duration": "1h", "reason": "r" }),
        ),
        ("/api/block", json!({ "who": who, "duration": "1h", "reason": "r" })),
        ("/api/overrides", Value::Null),
        ("/api/inspect", json!({ "who": who })),
        ("/api/reset", json!({ "who": who, "parts": { "host": "a" } })),
        ("/api/override/remove", json!({ "who": who })),
        ("/api/unblock", json!({ "who": who })),
        ("/api/usage", json!({ "by_day": true })),
        ("/api/dismiss", json!({ "name": "a:1" })),
        ("/api/audit", Value::Null),
    ];
    assert_eq!(calls.len(), document["paths"].as_object().unwrap().len());
    for (path, request) in calls {
        let (method, body) =
            if request.is_null() { ("get", String::new()) } else { ("post", request.to_string()) };
        let reply = gate.api(&method.to_uppercase(), path, &body);
        let success = format!("{method}/responses/200/content/application~1json");
        assert!(
            reply.status() == 200 && conforms(&reply.json(), path, &success),
            "{path}: {}",
            reply.text()
        );
        assert!(!conforms(&json!({}), path, &success), "{path} promises nothing");

        if method == "post" {
            let (wrong, accepted) =
                (json!({ "whom": who }), "post/requestBody/content/application~1json");
            assert!(
                conforms(&request, path, accepted) && !conforms(&wrong, path, accepted),
                "{path}"
            );
            let refusal = gate.api("POST", path, &wrong.to_string());
            assert_eq!(refusal.status(), 400);
            assert!(conforms(
                &refusal.json(),
                path,
                "post/responses/default/content/application~1problem+json"
            ));
        }
    }
}
