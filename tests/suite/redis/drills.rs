//! Faults of one Redis, or of the way to it, met by three instances under load.

use std::time::Duration;

use crate::support::{Drill, Fault, Fleet, Redis, Relay, eventually};

fn drill(extra: usize, fail: impl Fn(&mut Redis), mend: impl Fn(&mut Redis)) {
    let redis = Redis::start();
    Drill::start(&redis.section_with_timeout(Drill::TIMEOUT)).run(extra, redis, fail, mend);
}

fn section(relay: &Relay, timeout: &str) -> String {
    format!("[redis]\nurl = '{}'\ntimeout = '{timeout}'\n", relay.url())
}

/// Returns how many decisions were made without Redis.
fn relayed(extra: usize, fault: Fault) -> f64 {
    let redis = Redis::start();
    let relay = Relay::to(redis.port.address);
    let drill = Drill::start(&section(&relay, Drill::TIMEOUT));
    drill.run(extra, (), |()| relay.set(Some(fault)), |()| relay.set(None));
    drill.fleet.fallbacks()
}

#[test]
fn the_limit_holds_when_redis_is_killed_and_comes_back_empty() {
    drill(0, Redis::kill, Redis::restart);
}

#[test]
fn flushing_the_scripts_under_load_is_no_outage() {
    let flush = |redis: &mut Redis| redis.ask("SCRIPT FLUSH");
    let redis = Redis::start();
    let drill = Drill::start(&redis.section_with_timeout(Drill::TIMEOUT));
    drill.run(0, redis, flush, flush);
    assert_eq!(drill.fleet.fallbacks(), 0.0);
}

#[test]
fn the_limit_holds_when_the_network_freezes() {
    assert!(relayed(0, Fault::Freeze) > 0.0);
}

#[test]
fn replies_that_are_slow_but_in_time_are_no_outage() {
    assert_eq!(relayed(0, Fault::Delay(Duration::from_millis(20))), 0.0);
}

/// Some workers reach Redis while others do not, so what was left can be spent in both places.
#[test]
fn no_request_is_charged_twice_when_connections_keep_being_cut() {
    assert!(relayed(Drill::BURST - Drill::SPENT, Fault::Cut(":plenty:")) > 0.0);
}

#[test]
fn a_call_whose_answer_was_lost_is_charged_once() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port.address);
    let limit = "limits.api = { rate = '1/day', burst = 100 }\n";
    let fleet = Fleet::start(1, &format!("{limit}{}", section(&relay, "20s")));
    let gate = &fleet.gates[0];
    relay.set(Some(Fault::Cut(":api:")));
    assert_eq!((gate.get("/").status(), fleet.fallbacks()), (200, 1.0));
    relay.set(None);

    gate.wait_for_metric("store_up", 1.0);
    // That is time for a flush that would charge it again.
    let seen = redis.calls("zadd");
    eventually("three heartbeats pass", || redis.calls("zadd") >= seen + 3);
    assert_eq!((gate.get("/").remaining(), fleet.fallbacks()), (98, 1.0));
}

#[test]
fn a_demoted_primary_behind_an_unchanged_address_is_left() {
    let (old, new) = (Redis::start(), Redis::start());
    new.follow(&old);
    let relay = Relay::to(old.port.address);
    let mut drill = Drill::start(&section(&relay, Drill::TIMEOUT));
    let demote = |_: &mut ()| {
        new.catch_up_with(&old);
        new.ask::<()>("REPLICAOF NO ONE");
        old.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.port.address.port()));
    };
    drill.run(0, (), demote, |()| relay.point_at(new.port.address));

    // With no requests to notice it by, the heartbeats have to move as well.
    old.catch_up_with(&new);
    old.ask::<()>("REPLICAOF NO ONE");
    relay.point_at(old.port.address);
    new.follow(&old);
    drill.fleet.grow(1);
}

#[test]
fn the_limit_holds_through_a_sentinel_failover() {
    let (primary, replica) = (Redis::start(), Redis::start());
    replica.follow(&primary);
    let (absent, sentinel) = (Redis::stopped(), Redis::sentinel("main", &primary));
    let drill = Drill::start(&format!(
        "[redis]\nsentinels = ['{}', '{}']\nmaster = 'main'\ntimeout = '{}'",
        absent.url(),
        sentinel.url(),
        Drill::TIMEOUT
    ));
    let kill = |primary: &mut Redis| {
        replica.catch_up_with(primary);
        primary.kill();
    };
    drill.run(0, primary, kill, |_| {
        eventually("the sentinel names the replica", || {
            let (_, port): (String, u16) = sentinel.ask("SENTINEL GET-MASTER-ADDR-BY-NAME main");
            port == replica.port.address.port()
        });
    });
}

#[test]
fn instances_that_start_with_a_redis_slower_than_the_timeout_find_each_other_and_keep_to_shares() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port.address);
    relay.set(Some(Fault::Delay(Duration::from_millis(250))));
    let fleet = Fleet::start(3, &format!("limits.a.rate = '60/day'\n{}", section(&relay, "50ms")));
    assert_eq!((fleet.admitted("/", Drill::CALLER, 60), fleet.fallbacks()), (60, 180.0));
}
