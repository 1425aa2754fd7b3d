//! What browsers can read.

use crate::support::{Call, Stack};

const APP: &str = "https://app.test";

fn preflight(stack: &Stack, origin: &str) -> Call {
    stack
        .gate
        .call("OPTIONS", "/")
        .header("Origin", origin)
        .header("Access-Control-Request-Method", "PUT")
}

#[test]
fn any_page_can_read_a_refusal_and_a_preflight_is_a_request_like_any_other() {
    let stack = Stack::in_memory("limits.a.rate = '2/hour'");
    let call = stack.gate.get("/").header("Origin", APP);
    let admitted = call.clone().header("x-reply", "Access-Control-Allow-Origin: *").send();
    assert_eq!(preflight(&stack, APP).admitted(3), 1);
    let refusal = call.send();
    assert_eq!(refusal.header("access-control-allow-origin"), Some("*"));
    assert_eq!(refusal.header("access-control-allow-credentials"), None);
    for reply in [admitted, refusal] {
        let exposed = reply.header("access-control-expose-headers").unwrap();
        assert!(exposed.contains("retry-after") && exposed.contains("x-ratelimit-reset"));
    }
}

#[test]
fn listed_origins_get_credentials_and_their_true_preflights_a_limit_of_their_own() {
    let config = "cors = { origins = 'HTTPS://App.test:443/', preflight_rate = '3/hour' }
                  limits.a.rate = '1/hour'";
    let stack = Stack::in_memory(config);
    assert_eq!(stack.gate.get("/").admitted(2), 1);
    let refusal = stack.gate.get("/").header("Origin", APP).send();
    assert_eq!(refusal.header("access-control-allow-origin"), Some(APP));
    assert_eq!(refusal.header("access-control-allow-credentials"), Some("true"));

    for false_one in [
        preflight(&stack, "https://app.test.evil.test"),
        preflight(&stack, APP).header("Cookie", "a=1"),
        preflight(&stack, APP).key("k"),
        preflight(&stack, APP).body("work"),
        stack.gate.call("OPTIONS", "/").header("Origin", APP),
    ] {
        assert_eq!(false_one.send().header("x-ratelimit-policy"), Some("a"));
    }
    assert_eq!(preflight(&stack, APP).admitted(5), 3);
}
