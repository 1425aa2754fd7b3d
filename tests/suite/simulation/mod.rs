//! Runs the real fallback in simulated fleets, through simulated faults, on a simulated clock.
//!
//! `history.rs` makes a history from a seed, `world.rs` plays it, and `bounds.rs` judges it by the
//! table of outages in docs/redis.md. `network.rs` stands in for the transport and `redis.rs` for
//! the server. `timelines/operations.rs` checks that stand-in against the real script.

mod bounds;
mod history;
mod network;
mod process;
pub mod redis;
mod usage;
mod world;

use std::time::Duration;
use std::{env, panic};

use tidegate::algorithm::{Quota, Rate};

use self::history::{Fault, FaultKind, History, Routing};
use self::world::World;

const HISTORIES: u64 = 1200;

/// `TIDEGATE_SEED=7` plays that history alone, and `TIDEGATE_SEED=0..50000` all of those.
#[test]
fn admission_stays_within_the_documented_bounds_and_a_modest_caller_is_never_refused() {
    let wanted = env::var("TIDEGATE_SEED").unwrap_or(format!("0..{HISTORIES}"));
    let seeds = match wanted.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => wanted.parse().unwrap()..wanted.parse::<u64>().unwrap() + 1,
    };

    let (mut failures, mut reached_the_limit, mut modest_requests) = (Vec::new(), 0, 0);
    for seed in seeds.clone() {
        let history = History::from_seed(seed);
        let Ok(record) = panic::catch_unwind(|| World::play(History::from_seed(seed))) else {
            panic!("TIDEGATE_SEED={seed} panicked");
        };
        if let Err(why) = record.judge(&history) {
            failures.push(format!("TIDEGATE_SEED={seed}: {why}\n  {history:?}"));
        }
        reached_the_limit += u64::from(record.peak(&history) * 10 >= history.capacity() * 9);
        modest_requests += record.modest_admitted;
    }
    let played = seeds.end - seeds.start;
    let first = failures[..failures.len().min(5)].join("\n");
    assert!(failures.is_empty(), "{} of {played} histories failed:\n{first}", failures.len());
    // A bound that the traffic never came near would show nothing.
    assert!(played < 100 || (reached_the_limit > played / 2 && modest_requests > played));
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| World::play(History::from_seed(seed)));
        assert!(first == second, "{seed}");
    }
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Three instances, and a fault from the fifth second to the eighth.
fn three_instances(quota: Option<Quota>, kind: FaultKind) -> History {
    let fault = Fault { kind, start: seconds(5.0), end: seconds(8.0) };
    History { faults: vec![fault], ..History::plain(3, quota.unwrap()) }
}

fn monthly(count: u64) -> Option<Quota> {
    Quota::token_bucket(Rate::new(1, Duration::from_secs(30 * 86_400))?, count)
}

fn peak(history: &History) -> u64 {
    World::play(history.clone()).peak(history)
}

#[test]
fn a_redis_that_restarts_empty_is_given_the_newest_reply_and_what_was_spent_since() {
    // The limit is reached before, during and after the outage.
    for gap in [0.02, 0.05, 0.1] {
        let history = History {
            gap: seconds(gap),
            ..three_instances(monthly(100), FaultKind::RestartedEmpty)
        };
        assert!((98..=104).contains(&peak(&history)), "{gap}: {}", peak(&history));
    }
}

#[test]
fn a_key_that_was_spent_in_an_outage_stays_spent_however_long_the_reports_take() {
    let routing = vec![
        (seconds(0.0), Routing::Nowhere),
        (seconds(5.5), Routing::Even),
        (seconds(8.0), Routing::To(0)),
    ];
    let history = History {
        routing,
        report_delays: vec![seconds(0.0), seconds(2.0), seconds(5.0)],
        ..three_instances(monthly(30), FaultKind::Frozen)
    };
    assert!((28..=30).contains(&peak(&history)), "{}", peak(&history));
}

#[test]
fn instances_that_were_refused_slots_do_not_take_whole_shares_in_an_outage() {
    let history = History {
        routing: vec![(seconds(0.0), Routing::To(0)), (seconds(4.0), Routing::Even)],
        request_time: seconds(60.0),
        ..three_instances(Quota::concurrency(30), FaultKind::Frozen)
    };
    assert_eq!(peak(&history), 32);
}
