//! An operator's daily jobs, through the commands.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{ADMIN, Gate, Redis, Stack, TRUSTING, Upstream, eventually, on_both_stores};

const LIMITS: &str = "identity.headers.user = 'x-user'
    tenants.acme = { plan = 'pro', api_keys = 'acme-secret' }
    [limits]
    api = { key = 'tenant', rate = '2/hour', plans.pro.rate = '3/hour', match.path = '/api' }
    room = { key = ['user', 'path:id'], rate = '1/hour', match.path = '/rooms/{id}' }
    login = { rate = '1/hour', ban = '1day', match.path = '/login' }
    all = { key = 'global', rate = '1000/week' }\n";

fn fleet(upstream: &Upstream, redis: &Redis, more: &str) -> [Gate; 2] {
    let config = [ADMIN, LIMITS, more, TRUSTING, &redis.section_with_timeout("2s")].concat();
    [(); 2].map(|()| Gate::start(&upstream.url(), &config))
}

fn standing<'a>(inspection: &'a Value, limit: &str) -> &'a Value {
    let standings = inspection["limits"].as_array().unwrap();
    standings.iter().find(|standing| standing["limit"] == limit).unwrap()
}

#[test]
fn inspect_says_why_a_caller_is_refused_and_spends_nothing() {
    on_both_stores(&[ADMIN, LIMITS].concat(), |Stack { gate, .. }| {
        let call = gate.get("/api").key("acme-secret");
        assert_eq!(call.admitted(2), 2);
        for _ in 0..2 {
            let inspection = gate.operate("inspect --tenant acme");
            let api = standing(&inspection, "api");
            assert_eq!((&api["source"], &api["usage"]["remaining"]), (&json!("plan"), &json!(1)));
            assert!((2300..=2401).contains(&api["usage"]["full_after"].as_u64().unwrap()));
            assert_eq!(inspection["skipped"][0], json!({ "limit": "login", "needs": "ip" }));
        }
        assert_eq!(call.admitted(3), 1);
        let (status, words) = gate.command_with_input("inspect --api-key -", "acme-secret\n");
        assert!(status == 0 && !words.contains("secret"), "{words}");
        for part in
            ["tenant acme, plan pro", "0 of 3", "refused for", "REFUSED BY", "--part path:id="]
        {
            assert!(words.contains(part), "{words}");
        }
    });
}

#[test]
fn reset_clears_usage_and_bans_but_not_what_everyone_shares() {
    on_both_stores(&[ADMIN, LIMITS].concat(), |Stack { gate, .. }| {
        let (login, room) =
            (gate.get("/login").from("2001:db8::1"), gate.get("/rooms/A1").header("x-user", "ann"));
        assert_eq!([login.admitted(2), room.admitted(2)], [1, 1]);
        let banned = gate.operate("inspect --ip 2001:db8::2");
        assert!(standing(&banned, "login")["usage"]["banned_for"].as_u64().unwrap() > 86_000);

        assert_eq!(gate.operate("reset --ip 2001:db8::2")["limits"], json!(["api", "login"]));
        assert_eq!(gate.command("reset --user ann --limit room").0, 2);
        gate.operate("reset --user ann --limit room --part path:id=A1");
        assert_eq!([login.admitted(2), room.admitted(2)], [1, 1]);
        assert_eq!(standing(&gate.operate("inspect --user ann"), "all")["usage"]["remaining"], 996);
    });
}

#[test]
fn overrides_and_blocks_apply_end_and_are_logged() {
    on_both_stores(&[ADMIN, LIMITS].concat(), |stack| {
        let (gate, call) = (&stack.gate, stack.gate.get("/api").key("acme-secret"));
        assert_eq!(call.admitted(9), 3);
        gate.operate(
            "override set --tenant acme --limit api --rate 8/hour --for 24h --reason launch",
        );
        stack.reload(&[ADMIN, "timeouts.idle = '1min'\n", LIMITS].concat());
        assert_eq!([call.admitted(9), gate.get("/api").admitted(9)], [5, 2]);
        assert_eq!(standing(&gate.operate("inspect --tenant acme"), "api")["source"], "override");
        assert_eq!(gate.operate("override list")[0]["reason"], "launch");
        assert!(gate.process.line_with("set an override").contains("launch"));
        gate.operate("override remove --tenant acme");
        assert_eq!(call.send().number("x-ratelimit-limit"), 3);

        let elsewhere = gate.get("/").key("acme-secret");
        gate.operate("block --api-key acme-secret --for 1h --reason leaked");
        assert_eq!([elsewhere.status(), gate.get("/").status()], [403, 200]);
        gate.operate("unblock --api-key acme-secret");
        assert_eq!(elsewhere.status(), 200);
        gate.operate("block --ip 127.0.0.1 --for 1s --reason briefly");
        eventually("the block expires", || elsewhere.status() == 200);
        assert!(!gate.process.output().contains("acme-secret"));
    });
}

#[test]
fn a_change_that_would_do_nothing_is_an_error() {
    let Stack { gate, .. } = &Stack::in_memory(&[ADMIN, LIMITS].concat());
    for (words, status, advice) in [
        (
            "override set --tenant acme --limit apo --rate 1/s --for 1h --reason r",
            4,
            "did you mean `api`?",
        ),
        (
            "override set --tenant acme --limit login --rate 1/s --for 1h --reason r",
            2,
            "keyed on ip",
        ),
        (
            "override set --api-key acme-secret --limit api --rate 1/s --for 1h --reason r",
            2,
            "keyed on tenant",
        ),
        ("override set --ip ::1 --limit all --rate 1/s --for 1h --reason r", 2, "keyed on global"),
        (
            "override set --tenant acme --limit api --concurrency 2 --for 1h --reason r",
            2,
            "means nothing",
        ),
        ("block --tenant acme --for 1 --reason r", 2, "needs a unit"),
        ("unblock --tenant acme", 4, "no such block"),
    ] {
        let (found, said) = gate.command(words);
        assert!(found == status && said.contains(advice), "{words}: {found} {said}");
    }
}

#[test]
fn decrees_reach_the_fleet_and_outlast_restarts_outages_and_a_redis_that_forgets() {
    let (upstream, mut redis) = (Upstream::echo(), Redis::start());
    let [a, b] = fleet(&upstream, &redis, "");
    let blocked = |gate: &Gate| gate.get("/").from("192.0.2.1").status() == 403;
    a.operate("block --ip 192.0.2.1 --for 1h --reason abuse");
    eventually("the other instance knows", || blocked(&b));

    redis.kill();
    let (status, said) = a.command("reset --ip 192.0.2.2");
    assert!(status == 1 && said.contains("the store gave no result"), "{said}");
    assert!(blocked(&a) && blocked(&b));
    assert_eq!(a.command("status").0, 3);

    redis.restart();
    eventually("it is put back", || redis.ask::<bool>("EXISTS tidegate:{fleet}:overrides"));
    drop((a, b));
    assert!(fleet(&upstream, &redis, "").iter().all(blocked));
}

#[test]
fn a_block_stands_through_a_restart_during_an_outage() {
    let (upstream, mut redis) = (Upstream::echo(), Redis::start());
    let [mut a, b] = fleet(&upstream, &redis, "");
    b.operate("block --ip 192.0.2.1 --for 1h --reason lifted");
    b.operate("unblock --ip 192.0.2.1");
    b.operate("block --ip 192.0.2.2 --for 1h --reason standing");
    a.wait_until_saved("standing");

    redis.kill();
    a.restart();
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(|ip| a.get("/").from(ip).status()), [200, 403]);
}

#[test]
fn a_redis_that_restarts_from_a_snapshot_undoes_no_decree_though_it_takes_a_new_one_first() {
    let (upstream, mut redis) = (Upstream::echo(), Redis::start());
    let [early, _] = fleet(&upstream, &redis, "");
    let block = |gate: &Gate, last| {
        gate.operate(&format!("block --ip 192.0.2.{last} --for 1h --reason abuse"))
    };
    block(&early, 1);
    redis.ask::<()>("SAVE");
    early.operate("unblock --ip 192.0.2.1");
    block(&early, 2);

    early.process.signal(Signal::STOP);
    redis.restart();
    let [late, _] = fleet(&upstream, &redis, "");
    block(&late, 3);
    early.process.signal(Signal::CONT);
    for gate in [late, early] {
        let status = |last| gate.get("/").from(&format!("192.0.2.{last}")).status();
        eventually("it has all three changes", || [1, 2, 3].map(status) == [200, 403, 403]);
    }
}

#[test]
fn inspect_shows_the_ban_of_a_partitioned_limit() {
    let config = "limits.a = { rate = '1/hour', ban = '1day', scope = 'partitioned' }";
    let Stack { gate, .. } = &Stack::with_redis(&[ADMIN, config].concat());
    assert_eq!(gate.get("/").admitted(2), 1);
    let inspection = gate.operate("inspect --ip 127.0.0.1");
    assert!(standing(&inspection, "a")["usage"]["banned_for"].as_u64() > Some(80_000));
}

#[test]
fn an_override_that_a_reload_puts_out_of_force_is_logged() {
    let stack = Stack::in_memory(&[ADMIN, "limits.a.concurrency = 1"].concat());
    stack.gate.operate("override set --ip 192.0.2.1 --limit a --concurrency 5 --for 1h --reason r");
    stack.reload(&[ADMIN, "limits.a.rate = '1/s'"].concat());
    assert!(stack.gate.process.line_with("is not in force").contains("limit=\"a\""));
}

#[test]
fn decrees_stay_readable_in_each_format_that_has_been_stored() {
    let (upstream, redis) = (Upstream::echo(), Redis::start());
    let record = r#"4102444800000 {"format":"decree-1","who":{"tenant":"acme"},"limit":"api","numbers":{"rate":"9/hour","burst":5,"concurrency":null},"reason":"r"}"#;
    let fields = [
        "#",
        "1",
        r#"[{"tenant":"acme"},"api"]"#,
        record,
        r#"[{"ip":"192.0.2.1"},null]"#,
        r#"4102444800000:4102444800000:1 {"format":"decree-1","who":{"ip":"192.0.2.1"},"limit":null,"numbers":null,"reason":"r"}"#,
        "later",
        "4102444800000 {\"format\":\"new\"}",
    ];
    redis::cmd("HSET")
        .arg("tidegate:{fleet}:overrides")
        .arg(&fields)
        .exec(&mut redis.connect())
        .unwrap();
    let [gate, _] = fleet(&upstream, &redis, "");
    assert_eq!(gate.get("/api").key("acme-secret").admitted(9), 5);
    assert_eq!(gate.get("/").from("192.0.2.1").status(), 403);
}

#[test]
fn a_reset_reaches_what_each_instance_counts_by_itself() {
    let (upstream, redis) = (Upstream::echo(), Redis::start());
    let [a, b] = fleet(&upstream, &redis, "own = { rate = '1/hour', scope = 'local' }\n");
    assert_eq!(b.get("/").admitted(2), 1);
    a.operate("reset --ip 127.0.0.1 --limit own");
    eventually("the other instance has cleared it", || b.get("/").status() == 200);
}

#[test]
fn top_and_status_add_up_the_fleet() {
    let (upstream, redis) = (Upstream::echo(), Redis::start());
    let [a, mut b] = fleet(&upstream, &redis, "");
    for gate in [&a, &b] {
        gate.get("/api").key("acme-secret").admitted(10);
        gate.get("/api").from("192.0.2.1").admitted(3);
    }
    let expected = json!({
        "heaviest": [{ "who": { "tenant": "acme" }, "requests": 20 }, { "who": { "ip": "192.0.2.1" }, "requests": 6 }],
        "most_refused": [{ "who": { "tenant": "acme" }, "requests": 17 }, { "who": { "ip": "192.0.2.1" }, "requests": 4 }],
    });
    eventually("both have reported", || a.operate("top")["limits"]["api"] == expected);
    assert_eq!(a.operate("inspect --tenant acme")["refusals"][0]["count"], 17);
    let instances = a.operate("status")["instances"].take();
    assert!(
        instances[0]["redis_latency_ms"].is_number() && instances[1].is_object(),
        "{instances}"
    );

    b.reload(
        &[ADMIN, &LIMITS.replace("2/hour", "3/hour"), TRUSTING, &redis.section_with_timeout("2s")]
            .concat(),
    );
    eventually(
        "the configs differ",
        || matches!(a.command("status"), (3, said) if said.contains("(differs)")),
    );
    b.process.signal(rustix::process::Signal::TERM);
    b.process.wait();
    assert_eq!(a.operate("status")["instances"].as_array().unwrap().len(), 1);
}
