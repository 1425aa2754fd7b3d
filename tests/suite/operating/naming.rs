//! The operator's commands reach the caller who was meant, or say why they cannot.

use serde_json::json;

use crate::support::{ADMIN, Stack};

const TERMS: &str = "--for 1h --reason test";

fn stack(config: &str) -> Stack {
    Stack::in_memory(&[ADMIN, config].concat())
}

#[test]
fn a_blocked_key_is_refused_unverified_and_behind_a_decoy() {
    let Stack { gate, .. } = &stack("limits.a.rate = '9/s'");
    gate.operate(&format!("block --api-key leaked {TERMS}"));
    assert_eq!(gate.get("/").key("decoy").key("leaked").status(), 403);
    assert_eq!(gate.get("/").key("other").status(), 200);
    assert_eq!(gate.command(&format!("block --tenant acme {TERMS}")).0, 2);
}

#[test]
fn an_override_keeps_a_windows_period() {
    let Stack { gate, .. } = &stack("limits.a = { rate = '3/month', algorithm = 'fixed-window' }");
    let set =
        |rate| gate.command(&format!("override set --ip ::1 --limit a --rate {rate} {TERMS}"));
    assert!(set("10/s").1.contains("counts per month"));
    assert_eq!(["10/s", "10/month", "unlimited"].map(|rate| set(rate).0), [2, 0, 0]);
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
        ("--user ann", "tenant", "tenant", "acme"),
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
