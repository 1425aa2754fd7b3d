//! A fixed window whose billing day and zone change as it goes.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tidegate::algorithm::{
    Algorithm, BillingDay, Calendar, CallerKey, Check, Quota, Rate, Timestamp,
};

use super::generate::Pause;
use super::{Players, for_each};

const COUNT: u64 = 3;
const HOUR: u64 = 3_600_000_000;

#[derive(Clone, Debug)]
enum Step {
    Pause(Pause),
    Request,
    Change(Calendar),
    Settle(Index, u64),
}

fn calendar() -> impl Strategy<Value = Calendar> {
    let zones = &["UTC", "America/New_York", "Pacific/Chatham", "America/Santiago"];
    (select(zones), select(&["1", "17", "29", "31"])).prop_map(|(zone, day)| {
        Calendar::in_zone(zone).unwrap().starting_on(BillingDay::parse(day).unwrap())
    })
}

fn steps(settling: bool) -> impl Strategy<Value = Vec<Step>> {
    let pause = prop_oneof![
        (1..30 * HOUR).prop_map(Pause::Micros),
        (1..900 * HOUR).prop_map(Pause::Micros),
        (0..2u64).prop_map(Pause::Wait)
    ];
    let step = prop_oneof![
        3 => pause.prop_map(Step::Pause),
        8 => Just(Step::Request),
        1 => calendar().prop_map(Step::Change),
        u32::from(settling) => (any::<Index>(), select(&[0, 30])).prop_map(|(which, tenths)| Step::Settle(which, tenths)),
    ];
    prop::collection::vec(step, 1..60)
}

#[test]
fn rust_and_lua_agree_and_a_window_keeps_the_end_that_it_began_with() {
    let days = |days: u64| Rate::new(COUNT, Duration::from_secs(days * 86_400)).unwrap();
    let rates = vec![Rate::monthly(COUNT).unwrap(), days(1), days(7)];
    let cases = any::<bool>().prop_flat_map(move |settling| {
        (Just(settling), select(rates.clone()), calendar(), steps(settling))
    });
    for_each(&cases, |lua, (settling, rate, mut calendar, steps)| {
        let (mut players, mut used, mut end) = (Players::new(lua, None), 0, Timestamp::EPOCH);
        for step in steps {
            match step {
                Step::Pause(pause) => players.pause(pause, rate),
                Step::Change(new) => calendar = new,
                Step::Settle(..) if players.unsettled.is_empty() => {}
                Step::Settle(which, tenths) => {
                    players.settle(which.index(players.unsettled.len()), tenths)
                }
                Step::Request => {
                    let quota =
                        Quota::window(Algorithm::FixedWindow, rate).unwrap().on_calendar(calendar);
                    let check = Check::new("a", CallerKey([0; 12]), quota);
                    players.charge(&[vec![check.clone()]])?;
                    if players.now >= end {
                        (used, end) = (0, calendar.window(rate, players.now).end);
                    }
                    used = COUNT.min(used + 1);
                    let status = lua.peek(&check, players.now);
                    prop_assert!(
                        settling || (status.remaining, status.reset) == (COUNT - used, end),
                        "{status:?}"
                    );
                }
            }
        }
        Ok(())
    });
}
