//! Generated timelines go through a naive model, the Rust, and the Lua in a real Redis. All three
//! must give the same answers, to the microsecond.

mod lua;
mod model;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tidegate::algorithm::{
    Check, Counter, Digest, MAX_UNITS, OnFailure, Outcome, Quota, Rate, Timestamp, micros,
};
use tidegate::store::Memory;

use self::lua::Lua;
use self::model::Model;

/// In the year 2100, so that the real clock expires no key.
const START: Timestamp = Timestamp::from_micros(4_102_444_800_123_456);
const LIMITS: usize = 3;

#[derive(Clone, Debug)]
enum Pause {
    None,
    Micros(u64),
    /// This many thousandths of the time that one unit of the first limit takes.
    Units(u64),
    /// The last refusal's wait, less so many microseconds.
    Wait(u64),
    Backwards(u64),
}

#[derive(Clone, Debug)]
struct Request {
    caller: u8,
    /// For each limit that applies, the cost in tenths of its capacity, or else 1.
    costs: [Option<Option<u64>>; LIMITS],
}

type Timeline = Vec<(Pause, Vec<Request>)>;

fn quota() -> impl Strategy<Value = Quota> {
    let count = prop_oneof![Just(1), 1..100u64, 999_990..=1_000_000u64, 1..=MAX_UNITS];
    let seconds = prop_oneof![Just(1), Just(60), Just(604_800), 1..=604_800u64];
    let capacity = prop_oneof![3 => 1..6u64, 1 => 1..=1_000_000u64, 1 => 1..=MAX_UNITS];
    (count, seconds, capacity).prop_map(|(count, seconds, capacity)| {
        Quota::new(Rate::new(count, Duration::from_secs(seconds)).unwrap(), capacity).unwrap()
    })
}

fn timeline(backwards: u32) -> impl Strategy<Value = Timeline> {
    let pause = prop_oneof![
        2 => Just(Pause::None),
        2 => (1..2_000_000u64).prop_map(Pause::Micros),
        3 => (1..3000u64).prop_map(Pause::Units),
        3 => (0..2u64).prop_map(Pause::Wait),
        backwards => (1..10_000_000u64).prop_map(Pause::Backwards),
    ];
    let cost = prop::option::weighted(0.7, prop::option::of(0..=10u64));
    let request =
        (0..2u8, prop::array::uniform(cost)).prop_map(|(caller, costs)| Request { caller, costs });
    prop::collection::vec((pause, prop::collection::vec(request, 1..4)), 1..40)
}

/// A request that was admitted: when, whose, and its cost on each limit.
type Admission = (Timestamp, Digest, Vec<(usize, u64)>);

fn play(
    lua: &Lua,
    quotas: [Quota; LIMITS],
    timeline: &Timeline,
) -> Result<Vec<Admission>, TestCaseError> {
    lua.clear();
    let (memory, mut model) = (Memory::new(100), Model::default());
    let counters = ["0", "1", "2"].map(Counter::new);
    let (mut now, mut wait, mut admissions) = (START, Duration::ZERO, Vec::new());
    for (pause, requests) in timeline {
        let rate = quotas[0].rate();
        now = match *pause {
            Pause::None => now,
            Pause::Micros(span) => now + Duration::from_micros(span),
            Pause::Units(share) => {
                now + Duration::from_micros(rate.period_micros() * share / rate.count() / 1000)
            }
            Pause::Wait(less) => {
                now + wait.saturating_sub(Duration::from_micros(less)).min(Rate::MAX_PERIOD)
            }
            Pause::Backwards(span) => now - Duration::from_micros(span),
        };
        let checks = |Request { caller, costs }: &Request| -> Vec<_> {
            let check = |limit: usize| {
                let (counter, quota) = (&counters[limit], quotas[limit]);
                let cost = costs[limit]?.map_or(1, |tenths| quota.capacity() * tenths / 10);
                Some(Check {
                    counter,
                    caller: Digest([*caller; 12]),
                    quota,
                    cost,
                    on_failure: OnFailure::Local,
                })
            };
            (0..LIMITS).filter_map(check).collect()
        };
        let batch: Vec<_> =
            requests.iter().map(checks).filter(|checks| !checks.is_empty()).collect();
        for (checks, from_lua) in batch.iter().zip(lua.charge(&batch, now)) {
            let expected = model.charge(checks, now);
            let answers = memory.charge(checks, now);
            let from_rust: Vec<Outcome> =
                answers.iter().filter_map(|answer| answer.outcome()).collect();
            prop_assert_eq!(&from_rust, &expected, "Rust, at {:?}: {:?}", now, checks);
            prop_assert_eq!(&from_lua, &expected, "Lua, at {:?}: {:?}", now, checks);
            match expected.iter().filter_map(|outcome| outcome.wait).max() {
                Some(longest) => wait = longest,
                None => {
                    let cost =
                        |check: &Check<'_>| (check.counter.name().parse().unwrap(), check.cost);
                    admissions.push((now, checks[0].caller, checks.iter().map(cost).collect()));
                }
            }
        }
    }
    Ok(admissions)
}

fn runner() -> TestRunner {
    TestRunner::new(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })
}

#[test]
fn model_rust_and_lua_agree_even_when_the_clock_steps_back() {
    let lua = Lua::start();
    let cases = (prop::array::uniform(quota()), timeline(1));
    runner().run(&cases, |(quotas, timeline)| play(&lua, quotas, &timeline).map(drop)).unwrap();
}

#[test]
fn no_interval_admits_more_than_the_burst_and_its_refill() {
    let lua = Lua::start();
    let cases = (prop::array::uniform(quota()), timeline(0));
    let within_bound = |(quotas, timeline): ([Quota; LIMITS], Timeline)| {
        let admissions = play(&lua, quotas, &timeline)?;
        for (first, (since, caller, _)) in admissions.iter().enumerate() {
            let mut spent = [0; LIMITS];
            for (now, _, costs) in admissions[first..].iter().filter(|(_, own, _)| own == caller) {
                for &(limit, cost) in costs {
                    spent[limit] += u128::from(cost);
                    let (rate, burst) =
                        (quotas[limit].rate(), u128::from(quotas[limit].capacity()));
                    let refill = u128::from(micros(now.since(*since))) * u128::from(rate.count());
                    prop_assert!(spent[limit] <= burst + refill / u128::from(rate.period_micros()));
                }
            }
        }
        Ok(())
    };
    runner().run(&cases, within_bound).unwrap();
}
