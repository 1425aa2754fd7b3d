//! Callers ask where they stand.

use serde_json::json;

use super::monthly;
use crate::support::{Stack, clear_of_midnight, on_both_stores};

fn config() -> String {
    let others = "match.path = '/v1'
        [limits.everyone]\nkey = 'global'\nrate = '99/s'
        [limits.trial]\nkey = 'tenant'\nrate = '99/s'\nmode = 'shadow'
        [limits.by-item]\nkey = ['tenant', 'header:x-item']\nrate = '99/s'";
    format!("response.usage_path = '/rate_limit'\n{}", monthly(others))
}

#[test]
fn it_shows_only_the_callers_own_enforced_limits_and_spends_nothing() {
    clear_of_midnight();
    on_both_stores(&config(), |Stack { gate, upstream, .. }| {
        gate.get("/v1").key("acme").admitted(2);
        let reset = gate.get("/v1").key("acme").send().number("x-ratelimit-reset");
        for _ in 0..2 {
            let reply = gate.get("/rate_limit?tenant=globex").key("acme").send();
            let own = json!({ "limit": 10, "used": 3, "remaining": 7, "reset": reset });
            assert_eq!(reply.json(), json!({ "limits": { "monthly": own } }));
            assert_eq!(reply.header("cache-control"), Some("no-store"));
        }
        assert_eq!(gate.get("/rate_limit").key("globex").send().json(), json!({ "limits": {} }));
        assert_eq!(gate.get("/rate_limit").send().json()["limits"]["monthly"]["used"], 0);
        assert_eq!(gate.get("/rate_limit").send().json()["limits"]["monthly"]["reset"], reset);
        assert_eq!(upstream.requests().len(), 3);

        gate.operate("block --tenant acme --for 1h --reason unpaid");
        assert_eq!(gate.get("/rate_limit").key("acme").status(), 403);
    });
}

#[test]
fn each_address_has_a_limit_on_it_whatever_keys_it_tries() {
    let Stack { gate, .. } = &Stack::in_memory(&config());
    let ask =
        |nth: usize, address| gate.get("/rate_limit").key(&nth.to_string()).from(address).status();
    let answered = (0..200).take_while(|&nth| ask(nth, "192.0.2.1") == 200).count();
    assert!((20..50).contains(&answered), "{answered}");
    assert_eq!(ask(0, "192.0.2.2"), 200);
}
