//! Blocks on ranges, and blocks while Redis is down.

use crate::support::{ADMIN, Fleet, Gate, Redis, Stack, eventually};

fn is_blocked(gate: &Gate, address: &str) -> bool {
    gate.get("/").from(address).status() == 403
}

#[test]
fn a_range_is_blocked_to_its_edges() {
    let Stack { gate, .. } = &Stack::in_memory(&format!("{ADMIN}limits.api.rate = '99/s'"));
    for range in ["203.0.113.77/25", "2001:db8:a::/48", "::ffff:10.0.0.0/104"] {
        gate.operate(&format!("block --ip {range} --for 1h --reason botnet"));
    }
    for inside in
        ["203.0.113.0", "203.0.113.127", "64:ff9b::203.0.113.9", "2001:db8:a:ffff::1", "10.255.0.1"]
    {
        assert!(is_blocked(gate, inside), "{inside}");
    }
    for outside in ["203.0.112.255", "203.0.113.128", "2001:db8:b::", "11.0.0.0"] {
        assert!(!is_blocked(gate, outside), "{outside}");
    }
    assert_eq!(
        gate.operate("inspect --ip 203.0.113.5")["decrees"][0]["who"]["ip"],
        "203.0.113.0/25"
    );
    for words in ["inspect", "reset", "override set --limit api --rate 1/s --for 1h --reason r"] {
        assert!(
            gate.command(&format!("{words} --ip 10.0.0.0/8")).1.contains("can only be blocked")
        );
    }
    gate.operate("unblock --ip 203.0.113.0/25");
    assert!(!is_blocked(gate, "203.0.113.5") && is_blocked(gate, "10.0.0.1"));
}

#[test]
fn a_block_or_its_end_during_an_outage_holds_at_once_and_spreads_later() {
    let mut redis = Redis::start();
    let Fleet { gates, .. } = &Fleet::start(2, &[ADMIN, &redis.section()].concat());
    gates[0].operate("block --ip 192.0.2.1 --for 1h --reason mistake");
    eventually("the other knows", || is_blocked(&gates[1], "192.0.2.1"));
    let blocked = |gate| ["192.0.2.1", "192.0.2.2"].map(|address| is_blocked(gate, address));

    redis.kill();
    for words in ["block --ip 192.0.2.2 --for 1h --reason abuse", "unblock --ip 192.0.2.1"] {
        let (status, said) = gates[0].command(words);
        assert!(status == 0 && said.contains("this instance alone"), "{said}");
    }
    assert_eq!([blocked(&gates[0]), blocked(&gates[1])], [[false, true], [true, false]]);

    redis.restart();
    eventually("it has spread", || gates.iter().all(|gate| blocked(gate) == [false, true]));
    eventually("so has the audit", || {
        gates[1].operate("audit")["entries"].as_array().unwrap().len() == 3
    });
}

#[test]
fn a_part_that_contradicts_the_caller_is_refused() {
    let Stack { gate, .. } = &Stack::in_memory(&format!("{ADMIN}limits.api.rate = '99/s'"));
    assert!(
        gate.command("reset --ip 192.0.2.1 --part ip=192.0.2.2").1.contains("and the caller is")
    );
    gate.operate("reset --ip 2001:db8::1 --part ip=2001:db8::2");
}
