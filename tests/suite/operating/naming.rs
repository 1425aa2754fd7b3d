//! The operator's commands reach the caller who was meant, or say why they cannot.

use serde_json::json;

use crate::support::{ADMIN, Stack, clear_of_midnight};

const TERMS: &str = "--for 1h --reason test";

fn stack(config: &str) -> Stack {
    Stack::in_memory(&[ADMIN, config].concat())
}

#[test]
fn a_blocked_key_is_refused_unverified_and_behind_a_decoy() {
    let Stack { gate, .. } = &stack("limits.a.rate = '9/s'");
    gate.operate(&format!("block --api-key leaked {TERMS}"));
    assert_eq!(gate.get("/").key("decoy").key("leaked").status(), 403);
    assert_eq!(gate.get("/").header("X_Api_Key", "leaked").status(), 403);
    assert_eq!(gate.get("/").key("other").status(), 200);
    assert_eq!(gate.command(&format!("block --tenant acme {TERMS}")).0, 2);
}

#[test]
fn an_override_with_another_period_leaves_a_windows_count_as_it_was() {
    clear_of_midnight();
    let Stack { gate, .. } = &stack("limits.a = { rate = '3/month', algorithm = 'fixed-window' }");
    assert_eq!(gate.get("/").admitted(2), 2);
    gate.operate(&format!("override set --ip 127.0.0.1 --limit a --rate 9/ms {TERMS}"));
    assert_eq!(gate.get("/").admitted(4), 4);
    gate.operate("override remove --ip 127.0.0.1");
    assert_eq!(gate.get("/").admitted(4), 1);
}

#[test]
fn a_tenant_covers_its_keys_but_a_user_does_not_stand_for_a_tenant() {
    let Stack { gate, .. } = &stack(
        "identity.headers.user = 'x-user'
         tenants.acme.api_keys = 'k'
         limits.key = { key = 'api_key', rate = '1/hour' }
         limits.tenant = { key = 'tenant', rate = '99/hour' }",
    );
    gate.operate(&format!("override set --tenant acme --limit key --rate 4/hour {TERMS}"));
    assert_eq!(gate.get("/").key("k").admitted(9), 4);
    assert_eq!(
        gate.command(&format!("override set --user ann --limit tenant --rate 4/hour {TERMS}")).0,
        2
    );
}

#[test]
fn reset_asks_for_what_it_would_have_to_guess() {
    let Stack { gate, .. } = &stack(
        "identity.lookup.url = 'http://127.0.0.1:1/'
         limits.host = { rate = '1/hour', ipv6_prefix = 128 }
         limits.session = { key = 'header:x-s', rate = '1/hour' }
         limits.tenant = { key = 'tenant', rate = '1/hour' }",
    );
    for (who, limit, part, value) in [
        ("--ip 2001:db8::5", "host", "ip", "2001:db8::5"),
        ("--ip 192.0.2.1", "session", "header:x-s", ""),
        ("--user ann", "tenant", "tenant", ""),
        ("--api-key never-seen", "tenant", "tenant", "acme"),
    ] {
        let reset = format!("reset {who} --limit {limit}");
        let (status, words) = gate.command(&reset);
        assert!(status == 2 && words.contains(&format!("needs the part {part}")), "{words}");
        assert_eq!(
            gate.operate(&format!("{reset} --part {part}={value}"))["limits"],
            json!([limit])
        );
    }
}

#[test]
fn resetting_a_user_leaves_alone_what_others_share_and_says_how_to_clear_it() {
    let Stack { gate, .. } = &stack(
        "identity.headers = { tenant = 'x-tenant', user = 'x-user' }
         limits.address = { rate = '9/hour' }
         limits.all = { key = 'global', rate = '9/hour' }
         limits.member = { key = ['tenant', 'user'], rate = '1/hour' }
         limits.tenant = { key = 'tenant', rate = '2/hour' }",
    );
    let call = |user| gate.get("/").header("x-tenant", "acme").header("x-user", user);
    assert_eq!([call("ann").admitted(2), call("bob").admitted(2)], [1, 1]);

    let cleared = gate.operate("reset --user ann --part ip=127.0.0.1");
    assert_eq!(cleared["limits"], json!(["member"]));
    let commands: Vec<_> =
        cleared["left_alone"].as_array().unwrap().iter().map(|it| &it["command"]).collect();
    let advice = "reset --tenant acme --limit tenant";
    assert_eq!(
        commands,
        [
            "tidegate reset --ip 127.0.0.1 --limit address",
            "tidegate reset --ip 127.0.0.1 --limit all",
            &format!("tidegate {advice}")
        ]
    );
    for (flags, expected) in [("", 0), (" --limit tenant", 2)] {
        let (status, words) = gate.command(&format!("reset --user ann{flags}"));
        assert!(status == expected && words.contains(advice), "{words}");
    }
    assert_eq!(call("ann").status(), 429);
    gate.operate(advice);
    assert_eq!([call("ann").status(), call("bob").status()], [200, 429]);
}

#[test]
fn resetting_a_key_clears_its_tenant_only_if_asked_or_if_nobody_else_draws_on_it() {
    let Stack { gate, .. } = &stack(
        "tenants.acme.api_keys = ['acme-1', 'acme-2']
         tenants.solo.api_keys = 'solo-1'
         limits.key = { key = 'api_key', rate = '9/hour' }
         limits.tenant = { key = 'tenant', rate = '1/hour' }",
    );
    let cleared = |flags| gate.operate(&format!("reset --api-key {flags}"))["limits"].take();
    assert_eq!(cleared("acme-1"), json!(["key"]));
    assert_eq!(cleared("acme-1 --limit tenant"), json!(["tenant"]));
    assert_eq!(cleared("solo-1"), json!(["key", "tenant"]));
}

#[test]
fn parts_are_named_in_any_letter_case() {
    let Stack { gate, .. } = &stack(
        "identity.headers = { user = 'x-user', plan = 'x-plan' }
         limits.host = { rate = '9/hour', ipv6_prefix = 128 }
         limits.page = { key = 'endpoint', rate = '9/hour', match.path = '/a' }
         limits.user = { key = 'user', rate = '1/hour', plans.pro = '5/hour' }",
    );
    gate.operate("reset --ip 2001:db8::5 --limit host --part IP=2001:db8::5");
    let inspection = gate.operate("inspect --user ann --part PLAN=pro");
    assert_eq!(inspection["limits"][0]["source"], "plan");
    gate.operate(&format!("override set --user ann --limit user --rate UNLIMITED {TERMS}"));

    assert_eq!(gate.get("/a").status(), 200);
    let asked = json!({ "who": { "tenant": "t" }, "parts": { "Endpoint": "get /a" } });
    let inspection = gate.api("POST", "/api/inspect", &asked.to_string()).json();
    assert_eq!(inspection["limits"][0]["usage"]["remaining"], 8);
}

#[test]
fn a_tenant_that_nobody_can_be_is_an_error() {
    let Stack { gate, .. } =
        &stack("tenants.acme.api_keys = 'k'\nlimits.a = { key = 'tenant', rate = '9/s' }");
    let set = format!("override set --limit a --rate 1/s {TERMS}");
    for command in ["inspect", "reset", &format!("block {TERMS}"), &set] {
        let (status, said) = gate.command(&format!("{command} --tenant Acme"));
        assert!(status == 2 && said.contains("did you mean `acme`?"), "{said}");
    }
}
