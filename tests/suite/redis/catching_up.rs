//! What Redis is told after an outage. `simulation/` has the bounds; this has the wiring.

use crate::support::{Call, Fleet, Gate, Redis, Relay, Upstream, Wire, eventually, in_parallel};

/// A free request shows what is left without changing it.
const TOKENS: &str = "[limits.a]
    rate = '100/300days'
    cost_header = 'x-cost'
    costs = { match.path = '/free', cost = 0 }\n";

fn costing(gate: &Gate, cost: u64) -> Call {
    gate.get("/").header("x-reply", &format!("x-cost: {cost}"))
}

/// Unlike a freeze, this leaves no call that may or may not have run.
fn run_out_of_memory(redis: &Redis) {
    redis.ask::<()>("CONFIG SET maxmemory 1");
}

fn recover(redis: &Redis) {
    redis.thaw();
    redis.ask::<()>("CONFIG SET maxmemory 0");
}

/// Runs `meanwhile` on a fleet's first instance, and afterwards asks a newcomer, who knows only what
/// Redis does.
fn after(
    fail: fn(&Redis),
    instances: usize,
    limits: &str,
    meanwhile: fn(&Gate),
    holds: fn(&Gate) -> bool,
) {
    let redis = Redis::start();
    let fleet = Fleet::start(instances, &format!("{limits}{}", redis.section_with_timeout("2s")));
    fail(&redis);
    meanwhile(&fleet.gates[0]);
    recover(&redis);
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    eventually("Redis has been told", || holds(&newcomer) && newcomer.metric("store_up") == 1.0);
}

#[test]
fn the_true_cost_of_a_request_whose_call_timed_out_is_reported() {
    let meanwhile = |gate: &Gate| assert_eq!(costing(gate, 40).status(), 200);
    after(Redis::freeze, 1, TOKENS, meanwhile, |gate| gate.get("/free").remaining() == 60);
}

#[test]
fn requests_that_were_refused_while_their_calls_were_out_spent_nothing() {
    let meanwhile = |gate: &Gate| assert_eq!(at_once(gate, 4, "/"), 2);
    after(Redis::freeze, 2, BANNING, meanwhile, |gate| gate.get("/free").remaining() == 2);
}

const LOGINS: &str = "[limits.a]
    rate = '4/300days'
    count_status = 401
    ban = '366days'
    costs = { match.path = '/free', cost = 0 }\n";

/// Returns how many were admitted.
fn at_once(gate: &Gate, requests: usize, target: &str) -> usize {
    in_parallel(requests, |_| gate.get(target).admitted(1)).into_iter().sum()
}

#[test]
fn successful_logins_whose_calls_timed_out_leave_no_charge_and_no_ban() {
    let meanwhile = |gate: &Gate| assert!(at_once(gate, 8, "/") >= 4);
    after(Redis::freeze, 1, LOGINS, meanwhile, |gate| gate.get("/free").remaining() == 4);
}

/// Returns once it has been admitted, and is answered when it is sent a byte.
fn begin_login(gate: &Gate) -> Wire {
    let login = gate.call("POST", "/").header("Expect", "100-continue");
    let mut login = login.header("Content-Length", "1").begin();
    assert_eq!(login.head().status(), 100);
    login
}

#[test]
fn a_refund_that_fell_due_in_an_outage_is_made_afterwards() {
    let redis = Redis::start();
    let fleet = Fleet::start(1, &format!("{LOGINS}{}", redis.section()));
    let gate = &fleet.gates[0];
    let mut login = begin_login(gate);
    assert_eq!(gate.get("/free").remaining(), 3);
    run_out_of_memory(&redis);
    assert_eq!(login.send("x").receive().status(), 200);
    gate.wait_for_metric("store_up", 0.0);

    recover(&redis);
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    eventually("it is back", || newcomer.get("/free").remaining() == 4);
    assert_eq!(newcomer.metric("fallback_decisions_total"), 0.0);
}

#[test]
fn logins_that_succeed_during_the_outage_leave_room_and_no_ban() {
    for algorithm in ["token-bucket", "fixed-window", "sliding-window", "sliding-log"] {
        let redis = Redis::start();
        let fleet =
            Fleet::start(1, &format!("{LOGINS}algorithm = '{algorithm}'\n{}", redis.section()));
        let gate = &fleet.gates[0];
        let logins: Vec<_> = (0..4).map(|_| begin_login(gate)).collect();
        run_out_of_memory(&redis);
        for mut login in logins {
            assert_eq!(login.send("x").receive().status(), 200);
        }
        eventually("there is room here", || gate.get("/").status() == 200);

        recover(&redis);
        let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
        eventually("there is room in Redis", || newcomer.get("/free").remaining() == 4);
    }
}

#[test]
fn a_refund_in_an_outage_does_not_lift_a_ban_that_redis_began_for_a_dearer_request() {
    let redis = Redis::start();
    let limit = LOGINS.replace("'/free', cost = 0", "'/dear', cost = 4");
    let fleet = Fleet::start(1, &format!("{limit}{}", redis.section()));
    let gate = &fleet.gates[0];
    let mut login = begin_login(gate);
    assert_eq!(gate.get("/").header("x-status", "401").status(), 401);
    assert_eq!(gate.get("/dear").status(), 429);
    run_out_of_memory(&redis);
    assert_eq!(login.send("x").receive().status(), 200);
    gate.wait_for_metric("store_up", 0.0);
    assert_eq!(gate.get("/").status(), 429);
}

#[test]
fn requests_admitted_after_the_connection_died_are_reported() {
    let mut redis = Redis::start();
    let fleet = Fleet::start(1, &format!("{TOKENS}{}", redis.section()));
    redis.kill();
    assert_eq!(at_once(&fleet.gates[0], 20, "/"), 20);
    redis.restart();
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    eventually("Redis has been told", || newcomer.get("/free").remaining() == 80);
}

#[test]
fn what_a_replaced_primary_charged_is_not_refunded_by_the_new_one() {
    let [old, new] = [Redis::start(), Redis::start()];
    let relay = Relay::to(old.port.address);
    let limit =
        "limits.a = { rate = '4/300days', algorithm = 'fixed-window', on_failure = 'closed' }";
    // A second worker could still be connecting to the old one when that thaws.
    let upstream = Upstream::echo();
    let config =
        format!("workers = 1\n{limit}\nredis.url = '{}'\nredis.timeout = '1s'\n", relay.url());
    let gate = Gate::start(&upstream.url(), &config);
    old.freeze();
    assert_eq!(in_parallel(4, |_| gate.get("/").status()), [503; 4]);
    relay.point_at(new.port.address);
    eventually("the new one decides", || gate.get("/").status() == 200);
    eventually("it is used up", || gate.get("/").status() == 429);

    // Heartbeats, a second apart, stand for the time that a wrong refund would have taken.
    let pass_heartbeats = || {
        let seen = new.calls("zadd");
        eventually("two heartbeats pass", || new.calls("zadd") >= seen + 2);
    };
    pass_heartbeats();
    old.thaw();
    pass_heartbeats();
    assert_eq!(gate.get("/").status(), 429);
}

#[test]
fn a_true_cost_beyond_the_instances_share_is_reported_whole() {
    let meanwhile = |gate: &Gate| assert_eq!(costing(gate, 80).status(), 200);
    for algorithm in ["token-bucket", "fixed-window", "sliding-log"] {
        let limits = format!("{TOKENS}algorithm = '{algorithm}'\n");
        after(run_out_of_memory, 2, &limits, meanwhile, |gate| gate.get("/free").remaining() == 20);
    }
}

#[test]
fn a_debt_from_an_outage_is_reported_whole() {
    let meanwhile = |gate: &Gate| assert_eq!(costing(gate, 500).status(), 200);
    after(run_out_of_memory, 2, TOKENS, meanwhile, |gate| {
        // The 401st unit is back after 1,203 days.
        let days = || gate.get("/").send().number("retry-after").div_ceil(86_400);
        gate.get("/free").remaining() == 0 && days() == 1203
    });
}

const BANNING: &str = "[limits.a]
    rate = '4/300days'
    ban = '366days'
    costs = { match.path = '/free', cost = 0 }\n";

fn get_banned(gate: &Gate) {
    assert!(gate.get("/").admitted(9) <= 4 && gate.get("/free").status() == 429);
}

#[test]
fn a_ban_that_began_in_an_outage_ends_with_it() {
    after(run_out_of_memory, 2, BANNING, get_banned, |gate| gate.get("/free").remaining() == 2);
}

#[test]
fn a_restart_that_finds_a_larger_fleet_still_reports_all_of_its_usage() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(1, &format!("{BANNING}{}", redis.section()));
    let gate = &mut fleet.gates[0];
    run_out_of_memory(&redis);
    assert_eq!(gate.get("/").from("192.0.2.1").admitted(4), 4);
    gate.stop();

    recover(&redis);
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    gate.restart();
    eventually("Redis has been told", || newcomer.get("/free").from("192.0.2.1").remaining() == 0);
}

#[test]
fn a_redis_that_restarts_empty_gets_back_every_algorithms_usage_and_a_ban() {
    let algorithms = ["token-bucket", "fixed-window", "sliding-window", "sliding-log"];
    let limit = |name| {
        format!(
            "limits.{name} = {{ rate = '100/300days', algorithm = '{name}', match.path = '/{name}', \
             ban = '1day', costs = {{ match.query.free = true, cost = 0 }} }}\n"
        )
    };
    let mut redis = Redis::start();
    let fleet = Fleet::start(3, &(algorithms.map(limit).concat() + &redis.section()));
    let (caller, banned) = ("192.0.2.1", "192.0.2.2");
    for target in algorithms.map(|name| format!("/{name}")) {
        // The instances' last replies differ, and the newest is the second one's.
        for (gate, requests) in [(0, 10), (2, 20), (1, 30)] {
            assert_eq!(fleet.gates[gate].get(&target).from(caller).admitted(requests), requests);
        }
        assert_eq!(fleet.gates[2].get(&target).from(banned).admitted(101), 100);
    }

    redis.kill();
    fleet.wait_for_metric("store_up", 0.0);
    for name in algorithms {
        assert_eq!(fleet.gates[0].get(&format!("/{name}")).from(caller).admitted(5), 5);
    }
    redis.restart();
    fleet.wait_for_metric("store_up", 1.0);
    fleet.gates[0].process.line_with("Redis has lost its data");
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    for target in algorithms.map(|name| format!("/{name}?free")) {
        assert_eq!(newcomer.get(&target).from(caller).remaining(), 35, "{target}");
        assert_eq!(newcomer.get(&target).from(banned).status(), 429, "{target}");
    }
}

#[test]
fn one_key_that_is_deleted_is_not_put_back() {
    let redis = Redis::start();
    let fleet = Fleet::start(1, &format!("{TOKENS}{}", redis.section()));
    let gate = &fleet.gates[0];
    assert_eq!(gate.get("/").admitted(10), 10);
    redis.ask::<()>(&format!("DEL {}", redis.keys("*:a:t")[0]));
    run_out_of_memory(&redis);
    gate.wait_for_metric("store_up", 0.0);
    recover(&redis);
    gate.wait_for_metric("store_up", 1.0);
    assert_eq!(gate.get("/free").remaining(), 100);
}
