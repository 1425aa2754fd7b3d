//! Each algorithm, and the headers that describe it. Their arithmetic is tested in `timelines`.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use tidegate::clock;

use crate::support::{
    Redis, Stack, TRUSTING, clear_of_midnight, eventually, in_parallel, on_both_stores,
};

const ALGORITHMS: [&str; 5] =
    ["token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"];

/// One limit for each algorithm, under the path of its name.
fn one_of_each(count: u32, period: &str) -> String {
    let limit = |name: &str| {
        let burst = if name == "leaky-bucket" { format!("burst = {count}") } else { String::new() };
        format!(
            "[limits.{name}]\nalgorithm = '{name}'\nrate = '{count}/{period}'\nmatch.path = ['/{name}', '/all']\n{burst}\n"
        )
    };
    ALGORITHMS.map(limit).concat()
}

fn now() -> u64 {
    clock::now().as_micros() / 1_000_000
}

#[test]
fn each_algorithm_admits_its_count_however_many_ask_at_once() {
    clear_of_midnight();
    on_both_stores(&one_of_each(10, "day"), |Stack { gate, .. }| {
        for name in ALGORITHMS {
            let call = gate.get(&format!("/{name}"));
            assert_eq!(call.remaining(), 9, "{name}");
            assert_eq!(in_parallel(4, |_| call.admitted(5)).iter().sum::<usize>(), 9, "{name}");
            assert_eq!(call.send().header("x-ratelimit-policy"), Some(name));
            assert_eq!(call.from("192.0.2.9").status(), 200, "{name}");
        }
    });
}

#[test]
fn a_refusal_by_one_algorithm_spends_nothing_on_the_others() {
    clear_of_midnight();
    on_both_stores(&one_of_each(5, "day"), |Stack { gate, .. }| {
        assert_eq!(gate.get("/sliding-log").admitted(3), 3);
        assert_eq!(gate.get("/all").admitted(10), 2);
        assert_eq!(
            ALGORITHMS.map(|name| gate.get(&format!("/{name}")).admitted(9)),
            [3, 3, 3, 3, 0]
        );
    });
}

#[test]
fn each_algorithm_admits_a_client_that_waited_as_long_as_it_was_told() {
    on_both_stores(&one_of_each(2, "500ms"), |Stack { gate, .. }| {
        in_parallel(ALGORITHMS.len(), |nth| {
            let call = gate.get(&format!("/{}", ALGORITHMS[nth]));
            let refusal =
                std::iter::repeat_with(|| call.send()).find(|reply| reply.status() == 429);
            sleep(Duration::from_secs(refusal.unwrap().number("retry-after")));
            assert_eq!(call.status(), 200, "{}", ALGORITHMS[nth]);
        });
    });
}

#[test]
fn fixed_windows_end_with_the_day_and_the_calendar_month_in_utc() {
    clear_of_midnight();
    let config = "limits.day = { rate = '1/day', algorithm = 'fixed-window', match.path = '/day' }
                  limits.month = { rate = '1/month', algorithm = 'fixed-window', match.path = '/month' }";
    let today = Offset::UTC.to_datetime(Timestamp::from_second(now() as i64).unwrap()).date();
    let next_month = today.last_of_month().tomorrow().unwrap();
    let windows =
        [("/day", today.tomorrow().unwrap(), 1), ("/month", next_month, today.days_in_month())];
    on_both_stores(config, |Stack { gate, .. }| {
        for (path, end, days) in windows {
            let end = end.to_datetime(civil::Time::midnight());
            let end = Offset::UTC.to_timestamp(end).unwrap().as_second() as u64;
            let (before, call) = (now(), gate.get(path));
            let [admitted, refused] = [(); 2].map(|()| call.send());
            assert_eq!((admitted.number("x-ratelimit-reset"), refused.status()), (end, 429));
            assert!((end - now()..=end - before).contains(&refused.number("retry-after")));
            assert_eq!(refused.json()["window"], format!("{}s", i64::from(days) * 86_400));
        }
    });
}

#[test]
fn the_ietf_headers_give_the_policy_and_what_is_left() {
    let config = "response.headers = 'ietf-10'
                  limits.api = { rate = '2/hour', match.path = '/api' }
                  limits.slots = { concurrency = 3, match.path = '/slots' }";
    on_both_stores(config, |Stack { gate, .. }| {
        let [first, _, refusal] = [(); 3].map(|()| gate.get("/api").send());
        assert_eq!(first.header("ratelimit-policy"), Some("\"api\";q=2;w=3600"));
        let (left, more) = first.header("ratelimit").unwrap().split_once(";t=").unwrap();
        assert_eq!((left, first.header("x-ratelimit-limit")), ("\"api\";r=1", None));
        assert!((1770..=1800).contains(&more.parse().unwrap()));
        let expected = format!("\"api\";r=0;t={}", refusal.number("retry-after"));
        assert_eq!(refusal.header("ratelimit"), Some(&*expected));

        let slot = gate.get("/slots").send();
        assert_eq!(
            slot.header("ratelimit-policy"),
            Some("\"slots\";q=3;qu=\"concurrent-requests\"")
        );
        assert_eq!(slot.header("ratelimit"), Some("\"slots\";r=2"));
    });
}

#[test]
fn jitter_only_ever_adds_to_the_wait() {
    let config = "response.retry_jitter = '10min'\nlimits.a.rate = '1/hour'";
    let Stack { gate, .. } = &Stack::in_memory(config);
    let before = now();
    assert_eq!(gate.get("/").status(), 200);
    let wait = |_| {
        let refusal = gate.get("/").send();
        assert_eq!(refusal.json()["retry_after"], refusal.number("retry-after"));
        refusal.number("retry-after")
    };
    let waits: BTreeSet<_> = (0..40).map(wait).collect();
    let (least, most) = (*waits.first().unwrap(), *waits.last().unwrap());
    assert!(least >= 3599 - (now() - before) && most <= 4200 && most - least > 200, "{waits:?}");
}

const WINDOWS: [&str; 3] = ["fixed-window", "sliding-window", "sliding-log"];

#[test]
fn a_plan_with_a_short_period_does_not_end_the_window_of_a_long_one() {
    clear_of_midnight();
    let config = one_of_each(3, "day")
        .replace("match.path", "key = 'user'\nplans.pro = '1/50ms'\nmatch.path");
    let config = format!("identity.headers = {{ user = 'x-user', plan = 'x-plan' }}\n{config}");
    on_both_stores(&config, |Stack { gate, .. }| {
        for name in WINDOWS {
            let free = gate.get(&format!("/{name}")).header("x-user", "ann");
            let pro = gate.get(&format!("/{name}")).header("x-user", "ann").header("x-plan", "pro");
            assert_eq!(free.admitted(2), 2, "{name}");
            for _ in 0..3 {
                eventually("the short window has room", || pro.status() == 200);
            }
            assert_eq!(free.admitted(5), 1, "{name}");
        }
    });
}

#[test]
fn a_reload_that_changes_a_windows_period_refills_nothing() {
    clear_of_midnight();
    on_both_stores(&one_of_each(3, "day"), |Stack { gate, redis, .. }| {
        let admitted = || WINDOWS.map(|name| gate.get(&format!("/{name}")).admitted(9));
        assert_eq!(admitted(), [3; 3]);
        let store = redis.as_ref().map(Redis::section).unwrap_or_default();
        gate.reload(&[&one_of_each(5, "week"), TRUSTING, &store].concat());
        assert_eq!(admitted(), [2; 3]);
    });
}
