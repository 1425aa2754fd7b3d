//! What Redis is told after an outage, besides the requests that were admitted.

use crate::support::{ADMIN, Call, Fleet, Gate, Redis, Relay, Wire, eventually, in_parallel};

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
fn the_true_cost_of_a_request_whose_call_timed_out() {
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
fn a_refund_that_fell_due_during_the_outage() {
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
fn but_a_ban_that_redis_began_for_a_dearer_request_stands() {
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
fn what_was_admitted_after_the_connection_had_died() {
    let mut redis = Redis::start();
    let fleet = Fleet::start(1, &format!("{TOKENS}{}", redis.section()));
    redis.kill();
    assert_eq!(at_once(&fleet.gates[0], 20, "/"), 20);
    redis.restart();
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    eventually("Redis has been told", || newcomer.get("/free").remaining() == 80);
}

#[test]
fn but_no_refund_of_what_a_replaced_primary_charged() {
    let [old, new] = [Redis::start(), Redis::start()];
    let relay = Relay::to(old.port.address);
    let limit =
        "limits.a = { rate = '4/300days', algorithm = 'fixed-window', on_failure = 'closed' }";
    let fleet = Fleet::start(1, &format!("{limit}\nredis.url = '{}'\n", relay.url()));
    let gate = &fleet.gates[0];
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
fn a_true_cost_beyond_the_instances_share() {
    let meanwhile = |gate: &Gate| assert_eq!(costing(gate, 80).status(), 200);
    for algorithm in ["token-bucket", "fixed-window", "sliding-log"] {
        let limits = format!("{TOKENS}algorithm = '{algorithm}'\n");
        after(run_out_of_memory, 2, &limits, meanwhile, |gate| gate.get("/free").remaining() == 20);
    }
}

#[test]
fn a_debt() {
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
fn a_ban_from_an_instance_that_had_the_whole_allowance() {
    after(run_out_of_memory, 1, BANNING, get_banned, |gate| gate.get("/free").status() == 429);
}

#[test]
fn but_no_ban_for_running_out_of_a_share() {
    after(run_out_of_memory, 2, BANNING, get_banned, |gate| gate.get("/free").remaining() == 2);
}

/// How many instances Redis has heard ban the caller.
fn votes(redis: &Redis) -> u64 {
    redis.keys("*:a:b").iter().map(|key| redis.ask::<u64>(&format!("ZCARD {key}"))).sum()
}

#[test]
fn a_ban_that_every_instance_began() {
    let redis = Redis::start();
    let limit = BANNING.replace("'4/300days'", "'4/s'");
    let fleet = Fleet::start(2, &format!("{ADMIN}{limit}{}", redis.section()));
    let is_banned = |gate: &Gate| gate.get("/free").status() == 429;
    run_out_of_memory(&redis);
    for gate in &fleet.gates {
        eventually("it is banned", || at_once(gate, 8, "/") == 0 && is_banned(gate));
    }

    recover(&redis);
    eventually("Redis has been told", || votes(&redis) == 2);
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    eventually("the ban is the fleet's", || is_banned(&newcomer));

    // After a reset, the old votes do not count towards another.
    newcomer.operate("reset --ip 127.0.0.1");
    assert_eq!(votes(&redis), 0);
}

#[test]
fn a_restart_that_finds_a_larger_fleet_forgives_neither_usage_nor_a_ban() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(1, &format!("{BANNING}{}", redis.section()));
    let gate = &mut fleet.gates[0];
    run_out_of_memory(&redis);
    get_banned(gate);
    assert_eq!(gate.get("/").from("192.0.2.1").admitted(4), 4);
    gate.stop();

    recover(&redis);
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    gate.restart();
    eventually("Redis has been told", || {
        newcomer.get("/free").status() == 429
            && newcomer.get("/free").from("192.0.2.1").remaining() == 0
    });
}

#[test]
fn a_restart_that_finds_itself_alone_does_not_speak_for_the_fleet() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(2, &format!("{BANNING}{}", redis.section()));
    run_out_of_memory(&redis);
    get_banned(&fleet.gates[0]);
    fleet.gates.iter_mut().for_each(Gate::stop);

    redis.ask::<()>("FLUSHALL");
    recover(&redis);
    fleet.gates[0].restart();
    eventually("it has voted", || votes(&redis) == 1);
    fleet.gates[0].stop();
    assert_eq!(Gate::start(&fleet.upstream.url(), &fleet.config).get("/").admitted(9), 2);
}

#[test]
fn an_instance_keeps_its_vote_through_a_restart_in_the_outage() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(2, &format!("{BANNING}{}", redis.section()));
    run_out_of_memory(&redis);
    for gate in &mut fleet.gates {
        assert_eq!(gate.get("/").status(), 200);
        gate.stop();
        gate.restart();
        get_banned(gate);
    }

    recover(&redis);
    let newcomer = Gate::start(&fleet.upstream.url(), &fleet.config);
    eventually("the ban is the fleet's", || newcomer.get("/free").status() == 429);
}

#[test]
fn the_vote_of_an_instance_that_has_been_replaced_does_not_count() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(2, &format!("{BANNING}{}", redis.section()));
    for round in [1, 2] {
        run_out_of_memory(&redis);
        get_banned(&fleet.gates[0]);
        recover(&redis);
        eventually("it has voted", || votes(&redis) == round);
        fleet.gates.remove(0).stop();
        fleet.wait_until_counted();
        fleet.grow(1);
    }
    assert_eq!(fleet.gates[1].get("/free").status(), 200);
}

#[test]
fn a_refund_lifts_a_ban_that_redis_was_told_of_meanwhile() {
    let redis = Redis::start();
    let limit = "limits.a = { rate = '2/day', count_status = 401, ban = '1day' }\n";
    let fleet = Fleet::start(2, &format!("{limit}{}", redis.section()));
    let [gate, other] = [&fleet.gates[0], &fleet.gates[1]];
    run_out_of_memory(&redis);
    let mut login = begin_login(gate);
    assert_eq!(other.get("/").header("x-status", "401").status(), 401);
    assert_eq!([gate, other].map(|gate| gate.get("/").status()), [429; 2]);

    recover(&redis);
    fleet.wait_for_metric("store_up", 1.0);
    // The second byte of the value says whether there is a ban.
    let is_banned = |key: &String| redis.ask::<Vec<u8>>(&format!("GETRANGE {key} 1 1")) != [0];
    eventually("Redis has the ban", || redis.keys("*:a:t").iter().any(is_banned));
    assert_eq!(login.send("x").receive().status(), 200);
    eventually("it is lifted", || gate.get("/").status() == 200);
}
