//! Generated timelines go through a naive model, the Rust, and the Lua in a real Redis. All three
//! must give the same answers, to the microsecond.

mod calendars;
mod generate;
mod long_logs;
mod lua;
mod lua54;
mod model;
mod operations;
mod periods;

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tidegate::algorithm::{Algorithm, Check, LimitStatus, Rate, Timestamp, micros};
use tidegate::store::MemoryStore;

use self::generate::{Pause, Scenario, Step, Variety, scenario};
use self::lua::Lua;
use self::lua54::Lua54;
use self::model::Model;

/// Late in January 2100, so that the real clock expires no key and a short month is near.
const START: Timestamp = Timestamp::from_micros(4_104_950_399_123_456);

/// A charge that was made: when, and with what outcome.
type Admission = (Timestamp, Check, LimitStatus);

struct Players<'a> {
    /// Left out where capacities change, which the model knows nothing of.
    model: Option<Model>,
    memory: MemoryStore,
    lua: &'a Lua,
    now: Timestamp,
    last_wait: Duration,
    admitted: Vec<Admission>,
    unsettled: Vec<Admission>,
}

impl<'a> Players<'a> {
    fn new(lua: &'a Lua, model: Option<Model>) -> Self {
        lua.clear();
        Self {
            model,
            memory: MemoryStore::new(100),
            lua,
            now: START,
            last_wait: Duration::ZERO,
            admitted: vec![],
            unsettled: vec![],
        }
    }

    fn pause(&mut self, pause: Pause, rate: Rate) {
        self.now = match pause {
            Pause::Micros(span) => self.now + Duration::from_micros(span),
            Pause::Units(share) => self.now + rate.time_for(share) / 1000,
            Pause::Periods(share) => self.now + rate.period() * share / 1000,
            Pause::Wait(less) => {
                self.now
                    + self
                        .last_wait
                        .saturating_sub(Duration::from_micros(less))
                        .min(Rate::MAX_PERIOD)
            }
            Pause::Backwards(span) => self.now - Duration::from_micros(span),
        };
        self.lua.renew(self.unsettled.iter().map(|(_, check, _)| check), self.now);
    }

    fn charge(&mut self, batch: &[Vec<Check>]) -> Result<(), TestCaseError> {
        for (checks, from_lua) in batch.iter().zip(self.lua.charge(batch, self.now)) {
            let outcomes = self.memory.charge(checks, self.now).to_vec();
            if let Some(model) = &mut self.model {
                prop_assert_eq!(
                    &outcomes,
                    &model.charge(checks, self.now),
                    "Rust, model: {:?} {:?}",
                    self.now,
                    checks
                );
            }
            prop_assert_eq!(&outcomes, &from_lua, "Rust, Lua: {:?} {:?}", self.now, checks);

            let answered = checks.iter().zip(outcomes);
            match answered
                .clone()
                .filter(|(check, _)| check.enforced)
                .filter_map(|(_, outcome)| outcome.wait)
                .max()
            {
                Some(wait) => self.last_wait = wait,
                None => {
                    let spent = answered
                        .filter(|(check, outcome)| outcome.wait.is_none() && check.cost > 0);
                    let spent: Vec<_> =
                        spent.map(|(check, outcome)| (self.now, check.clone(), outcome)).collect();
                    self.unsettled.extend(spent.clone());
                    self.admitted.extend(spent);
                }
            }
        }
        Ok(())
    }

    fn settle(&mut self, nth: usize, tenths: u64) {
        let (then, check, outcome) = self.unsettled.swap_remove(nth);
        let cost = if check.is_slot() { 0 } else { check.cost * tenths / 10 };
        if let Some(model) = &mut self.model {
            model.settle(&check, then, outcome.reset, cost, self.now);
        }
        self.memory.settle(&check, outcome.reset, cost, self.now);
        self.lua.settle(&check, outcome.reset, cost, self.now);
    }
}

fn play<'a>(
    lua: &'a Lua,
    scenario: &Scenario,
    modelled: bool,
) -> Result<Players<'a>, TestCaseError> {
    let mut players = Players::new(lua, modelled.then(Model::default));
    for step in &scenario.steps {
        match step {
            Step::Pause(pause) => players.pause(*pause, scenario.limits[0].quota.rate()),
            Step::Requests(requests) => {
                let batch = requests.iter().map(|request| request.checks(&scenario.limits));
                players.charge(&batch.filter(|checks| !checks.is_empty()).collect::<Vec<_>>())?;
            }
            Step::Settle(..) if players.unsettled.is_empty() => {}
            Step::Settle(which, tenths) => {
                players.settle(which.index(players.unsettled.len()), *tenths)
            }
        }
    }
    Ok(players)
}

fn for_each_scenario(variety: Variety, test: impl Fn(&Lua, Scenario) -> Result<(), TestCaseError>) {
    for_each(&scenario(variety), test);
}

fn for_each<S: Strategy>(cases: &S, test: impl Fn(&Lua, S::Value) -> Result<(), TestCaseError>) {
    for_each_on(&Lua::start(), cases, test);
}

fn for_each_on<S: Strategy>(
    lua: &Lua,
    cases: &S,
    test: impl Fn(&Lua, S::Value) -> Result<(), TestCaseError>,
) {
    let config = Config {
        cases: 400,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_time: 5000,
        ..Config::default()
    };
    TestRunner::new(config).run(cases, |case| test(lua, case)).unwrap();
}

#[test]
fn model_rust_and_lua_agree_with_refunds_debts_and_bans_and_slots_return_to_zero() {
    for_each_scenario(Variety { settling: true, ..Variety::default() }, |lua, scenario| {
        let mut players = play(lua, &scenario, true)?;
        let slots =
            players.unsettled.iter().map(|(_, check, _)| check).filter(|check| check.is_slot());
        let everything = |check: &Check| {
            vec![Check {
                cost: check.quota.capacity(),
                reserved: 0,
                enforced: true,
                ..check.clone()
            }]
        };
        let slots: Vec<_> = slots.map(everything).collect();
        while !players.unsettled.is_empty() {
            players.settle(0, 10);
        }
        for checks in slots {
            prop_assert_eq!(players.memory.peek(&checks[0], players.now).wait, None);
            prop_assert_eq!(lua.peek(&checks[0], players.now).wait, None);
        }
        Ok(())
    });
}

#[test]
fn model_rust_and_lua_5_4_agree_with_only_the_commands_of_redis_6_0() {
    let cases = scenario(Variety { settling: true, ..Variety::default() });
    let lua = Lua::Lua54(Lua54::start());
    for_each_on(&lua, &cases, |lua, scenario| play(lua, &scenario, true).map(drop));
}

#[test]
fn model_rust_and_lua_agree_when_the_clock_steps_back() {
    for_each_scenario(Variety { backwards: true, ..Variety::default() }, |lua, scenario| {
        play(lua, &scenario, true).map(drop)
    });
}

#[test]
fn rust_and_lua_agree_when_capacities_change() {
    let variety = Variety { resizing: true, settling: true, ..Variety::default() };
    for_each_scenario(variety, |lua, scenario| play(lua, &scenario, false).map(drop));
}

#[test]
fn no_interval_lets_more_through_than_its_algorithm_allows() {
    for_each_scenario(Variety::default(), |lua, scenario| {
        let admitted = play(lua, &scenario, true)?.admitted;
        for (first, (then, check, outcome)) in admitted.iter().enumerate() {
            let (quota, rate, since) = (check.quota, check.quota.rate(), *then + outcome.delay);
            let mut spent = 0;
            for (now, later, outcome) in
                admitted[first..].iter().filter(|(_, other, _)| other.key() == check.key())
            {
                spent += u128::from(later.cost);
                // A delay is rounded up to the microsecond.
                let span = (*now + outcome.delay).since(since)
                    + Duration::from_micros((quota.queue() > 0).into());
                let refill = u128::from(micros(span)) * u128::from(rate.count())
                    / u128::from(rate.period_micros());
                let bound = match quota.algorithm() {
                    Algorithm::TokenBucket | Algorithm::LeakyBucket => {
                        u128::from(quota.burst().max(check.cost)) + refill
                    }
                    Algorithm::FixedWindow | Algorithm::SlidingWindow
                        if rate.window(*then).contains(now) =>
                    {
                        rate.count().into()
                    }
                    Algorithm::SlidingLog if span < rate.period() => rate.count().into(),
                    Algorithm::Concurrency => quota.capacity().into(),
                    _ => break,
                };
                prop_assert!(spent <= bound, "{spent} > {bound} in {span:?} under {quota:?}");
            }
        }
        Ok(())
    });
}
