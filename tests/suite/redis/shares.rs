//! What a fleet admits in all when each instance is on its own.

use std::time::{Duration, Instant};
use std::{iter, thread};

use rustix::process::Signal;

use crate::support::{ADMIN, Fleet, Gate, Redis, eventually, in_parallel};

const CALLER: &str = "192.0.2.1";

fn fleet(instances: usize, limits: &str) -> (Fleet, Redis) {
    let redis = Redis::start();
    (Fleet::start(instances, &format!("{limits}\n{}", redis.section())), redis)
}

#[test]
fn two_instances_keep_a_daily_quota_when_redis_is_killed() {
    let (fleet, mut redis) = fleet(2, "limits.a.rate = '100/day'");
    assert_eq!(fleet.admitted_in_turn("/", CALLER, 40), 40);
    redis.kill();
    let total = 40 + fleet.admitted_in_turn("/", CALLER, 300);
    assert!((95..=102).contains(&total), "{total}");
}

#[test]
fn every_algorithm_carries_on_from_what_was_left() {
    // The windows are so long that the test is all but sure to stay in one.
    let (fleet, mut redis) = fleet(
        3,
        "[limits]
        t = { match.path = '/t', rate = '50/300days' }
        q = { match.path = '/q', rate = '1/day', algorithm = 'leaky-bucket', burst = 50 }
        f = { match.path = '/f', rate = '50/300days', algorithm = 'fixed-window' }
        w = { match.path = '/w', rate = '50/300days', algorithm = 'sliding-window' }
        l = { match.path = '/l', rate = '50/300days', algorithm = 'sliding-log' }",
    );
    let (spent, unseen) = ("192.0.2.2", "192.0.2.3");
    let targets = ["/t", "/q", "/f", "/w", "/l"];
    for target in targets {
        assert_eq!(fleet.admitted_in_turn(target, CALLER, 21), 21);
        assert_eq!(fleet.admitted(target, spent, 51), 50);
    }
    redis.kill();
    for target in targets {
        // Two of the three have not heard of the last request or two.
        let left = fleet.admitted(target, CALLER, 20);
        assert!((29..=31).contains(&left), "{target}: {left}");
        assert_eq!(fleet.admitted(target, spent, 5), 0, "{target}");
        assert_eq!(fleet.admitted(target, unseen, 30), 50, "{target}");
    }
}

#[test]
fn a_burst_of_one_leaves_each_instance_its_share_of_the_rate() {
    let (fleet, mut redis) = fleet(
        3,
        "[limits]
        leaky = { match.path = '/leaky', rate = '1/s', algorithm = 'leaky-bucket' }
        fixed = { match.path = '/fixed', rate = '1/s', algorithm = 'fixed-window' }
        log = { match.path = '/log', rate = '1/s', algorithm = 'sliding-log' }
        parted = { match.path = '/parted', rate = '1/s', scope = 'partitioned' }
        slow = { match.path = '/slow', rate = '1/hour' }",
    );
    redis.kill();
    fleet.wait_for_metric("store_up", 0.0);

    // The hour's one request is on one instance, and those of the next two hours on the others.
    let hours = |gate: &Gate| {
        let reply = gate.get("/slow").send();
        if reply.status() == 200 { 0 } else { reply.number("retry-after").div_ceil(3600) }
    };
    let mut hours: Vec<_> = fleet.gates.iter().map(hours).collect();
    hours.sort_unstable();
    assert_eq!(hours, [0, 1, 2]);

    in_parallel(12, |nth| {
        let target = ["/leaky", "/fixed", "/log", "/parted"][nth / 3];
        let call = fleet.gates[nth % 3].get(target);
        let refusal = iter::repeat_with(|| call.send()).find(|reply| reply.status() == 429);
        thread::sleep(Duration::from_secs(refusal.unwrap().number("retry-after")));
        assert_eq!(call.status(), 200, "{target}");
    });
    // However long the instances have been idle, a new key of a partitioned limit gets one burst.
    assert_eq!(fleet.admitted_in_turn("/parted", CALLER, 3), 1);
}

#[test]
fn slots_are_divided_and_those_in_use_stay_taken() {
    let (fleet, mut redis) = fleet(3, "limits.a.concurrency = 7");
    // A request that is told to send its body, and does not, holds its slot.
    let hold = |gate: &Gate| {
        let call = gate.call("POST", "/").header("Expect", "100-continue");
        let mut wire = call.header("Content-Length", "1").begin();
        (wire.head().status() == 100).then_some(wire)
    };
    let mut held: Vec<_> = fleet.gates.iter().map(|gate| hold(gate).unwrap()).collect();
    redis.kill();
    held.extend(fleet.gates.iter().flat_map(|gate| [gate; 5]).filter_map(hold));
    assert_eq!(held.len(), 7);
}

/// Sends about so many requests for a caller, and says how many passed.
type Shape = fn(&Fleet, &str, usize) -> usize;

fn steady(fleet: &Fleet, caller: &str, requests: usize) -> usize {
    fleet.admitted_in_turn("/", caller, requests)
}

fn bursts(fleet: &Fleet, caller: &str, requests: usize) -> usize {
    let burst = |_| {
        let gates = fleet.gates.iter().cycle().take(30);
        let mut wires: Vec<_> = gates.map(|gate| gate.get("/").from(caller).begin()).collect();
        let statuses: Vec<_> = wires.iter_mut().map(|wire| wire.receive().status()).collect();
        assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{statuses:?}");
        statuses.iter().filter(|&&status| status == 200).count()
    };
    (0..requests / 30).map(burst).sum()
}

fn lopsided(fleet: &Fleet, caller: &str, requests: usize) -> usize {
    let round = [1, 2].into_iter().flat_map(|quiet| iter::once(quiet).chain([0; 9]));
    let turns = round.cycle().take(requests);
    turns.map(|nth| fleet.gates[nth].get("/").from(caller).admitted(1)).sum()
}

fn hot_among_quiet(fleet: &Fleet, caller: &str, requests: usize) -> usize {
    let admitted = in_parallel(4, |nth| match nth {
        0 => steady(fleet, caller, requests),
        _ => steady(fleet, &format!("198.51.100.{nth}"), 9),
    });
    assert_eq!(admitted[1..], [9; 3]);
    admitted[0]
}

#[test]
fn the_total_holds_under_each_shape_of_traffic() {
    let (fleet, mut redis) = fleet(3, "limits.a = { rate = '1/day', burst = 90 }");
    // An instance overshoots by its share of what the others spent since it last asked.
    let shapes: [(Shape, _); 4] =
        [(steady, 90..=92), (bursts, 90..=111), (lopsided, 90..=101), (hot_among_quiet, 90..=92)];
    let caller = |nth| format!("192.0.2.{nth}");
    for (nth, (shape, _)) in shapes.iter().enumerate() {
        assert_eq!(shape(&fleet, &caller(100 + nth), 120), 90);
        assert_eq!(shape(&fleet, &caller(nth), 30), 30);
    }
    redis.kill();
    for (nth, (shape, bound)) in shapes.iter().enumerate() {
        let total = 30 + shape(&fleet, &caller(nth), 600);
        println!("shape {nth}: {total}");
        assert!(bound.contains(&total), "shape {nth}: {total}");
    }
}

#[test]
fn the_first_instance_back_does_not_take_what_the_others_have_yet_to_report() {
    let (fleet, mut redis) = fleet(2, "limits.a.rate = '60/day'");
    redis.kill();
    fleet.wait_for_metric("store_up", 0.0);
    assert_eq!(fleet.admitted("/", CALLER, 40), 60);
    let [first, second] = &fleet.gates[..] else { panic!() };
    second.process.signal(Signal::STOP);
    redis.restart();
    first.wait_for_metric("store_up", 1.0);
    assert_eq!(first.get("/").from(CALLER).admitted(3), 0);
}

/// Redis refills a bucket during each outage, while the instances hand out that same refill.
#[test]
fn flapping_hands_out_no_fresh_burst() {
    let (fleet, redis) = fleet(3, "limits.a = { rate = '30/s', burst = 30 }");
    let (started, mut total) = (Instant::now(), 0);
    for maxmemory in [1, 0].repeat(3) {
        redis.ask::<()>(&format!("CONFIG SET maxmemory {maxmemory}"));
        let until = Instant::now() + Duration::from_millis([1500, 1000][maxmemory]);
        while Instant::now() < until {
            total += fleet.admitted("/", CALLER, 10);
            thread::sleep(Duration::from_millis(10));
        }
    }
    let allowed = 30.0 + 30.0 * started.elapsed().as_secs_f64();
    println!("{total} passed of {allowed}");
    assert!((allowed / 2.0..allowed + 30.0).contains(&(total as f64)), "{total} of {allowed}");
    assert!(fleet.fallbacks() > 0.0);
}

#[test]
fn each_period_of_a_window_carries_on_by_itself_and_is_reported_by_itself() {
    let limit = |name| {
        format!(
            "limits.{name} = {{ key = 'user', match.path = '/{name}', algorithm = '{name}', \
             rate = '20/300days', plans.pro = '1/50ms', \
             costs = {{ match.header.x-free = true, cost = 0 }} }}\n"
        )
    };
    let windows = ["fixed-window", "sliding-window", "sliding-log"];
    let identity = "identity.headers = { user = 'x-user', plan = 'x-plan' }\n";
    let (fleet, mut redis) = fleet(1, &[identity, &windows.map(limit).concat()].concat());
    let call = |gate: &Gate, name| gate.get(&format!("/{name}")).header("x-user", "ann");
    let spend = |requests| {
        windows.map(|name| {
            let admitted = call(&fleet.gates[0], name).admitted(requests);
            let pro = call(&fleet.gates[0], name).header("x-plan", "pro");
            (0..3).for_each(|_| eventually("the short window has room", || pro.status() == 200));
            admitted
        })
    };
    assert_eq!(spend(5), [5; 3]);
    redis.ask::<()>("SAVE");
    redis.kill();
    fleet.wait_for_metric("store_up", 0.0);
    assert_eq!([spend(10), spend(10)], [[10; 3], [5; 3]]);

    redis.restart();
    let witness = Gate::start(&fleet.upstream.url(), &fleet.config);
    let left = |name| call(&witness, name).header("x-free", "yes").remaining();
    eventually("Redis has been told", || windows.map(left) == [0; 3]);
}

#[test]
fn an_outage_does_not_bring_back_a_window_that_was_reset() {
    let limit = "limits.a = { rate = '3/300days', algorithm = 'fixed-window' }";
    let (fleet, mut redis) = fleet(1, &[ADMIN, limit].concat());
    assert_eq!(fleet.admitted("/", CALLER, 5), 3);
    fleet.gates[0].operate(&format!("reset --ip {CALLER}"));
    redis.kill();
    assert_eq!(fleet.admitted("/", CALLER, 5), 3);
}
