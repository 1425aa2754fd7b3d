//! Months that begin on the caller's day, in the limit's zone.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::monthly;
use crate::support::{
    Call, Gate, Redis, Stack, Upstream, clear_of_midnight, eventually, on_both_stores,
};

const ZONE: &str = "Pacific/Chatham";

fn billed_on(day: u8) -> String {
    format!("tenants.acme.billing_day = {day}\n{}", monthly(&format!("timezone = '{ZONE}'")))
}

/// The day of the month on which the window ends, which must be at a midnight within a month.
#[track_caller]
fn ends_on(call: &Call) -> i8 {
    let end = Timestamp::from_second(call.send().number("x-ratelimit-reset") as i64).unwrap();
    let hours = end.duration_since(Timestamp::now()).as_hours();
    let end = TimeZone::get(ZONE).unwrap().to_datetime(end);
    assert!((0..=31 * 24 + 1).contains(&hours) && end == end.date().into(), "{end}");
    end.day()
}

#[test]
fn a_new_billing_day_or_zone_refills_nothing_and_waits_for_the_next_window() {
    on_both_stores(&billed_on(17), |Stack { gate, redis, .. }| {
        let call = gate.get("/").key("acme");
        assert_eq!((ends_on(&call), ends_on(&gate.get("/"))), (17, 1));
        let section = redis.as_ref().map(Redis::section).unwrap_or_default();
        gate.reload(&format!("{}{section}", billed_on(5)));
        assert_eq!(ends_on(&call), 17);
        gate.reload(&format!("{}{section}", monthly("")));
        assert_eq!((ends_on(&call), call.admitted(10)), (17, 7));

        gate.reload(&format!("{}{section}", billed_on(5)));
        gate.operate("reset --tenant acme");
        assert_eq!(ends_on(&call), 5);
    });
}

#[test]
fn a_window_keeps_its_end_through_an_outage_and_a_restart() {
    let (upstream, mut redis) = (Upstream::echo(), Redis::start());
    let gate = Gate::start(&upstream.url(), &(billed_on(17) + &redis.section()));
    assert_eq!(ends_on(&gate.get("/").key("acme")), 17);
    gate.reload(&(billed_on(5) + &redis.section()));
    redis.kill();
    assert_eq!(ends_on(&gate.get("/").key("acme")), 17);
    redis.restart();
    eventually("Redis is back", || {
        gate.command("status").0 == 0 && !redis.keys("*monthly*").is_empty()
    });
    assert_eq!(ends_on(&gate.get("/").key("acme")), 17);

    let mut alone = Gate::start(&upstream.url(), &billed_on(17));
    assert_eq!(alone.get("/").key("acme").admitted(4), 4);
    alone.stop();
    alone.rewrite(&billed_on(5));
    alone.restart();
    assert_eq!(ends_on(&alone.get("/").key("acme")), 17);
    assert_eq!(alone.get("/").key("acme").admitted(10), 5);
}

#[test]
fn the_lookup_and_a_trusted_header_can_give_the_billing_day() {
    clear_of_midnight();
    let application = Upstream::answering(|_| {
        let body = r#"{"tenant": "initech", "billing_day": 9}"#;
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    });
    let config = format!(
        "identity.lookup.url = '{}'
         identity.headers = {{ tenant = 'x-tenant', billing_day = 'x-day' }}
         {}",
        application.url(),
        billed_on(17)
    );
    let Stack { gate, .. } = &Stack::in_memory(&config);
    assert_eq!(ends_on(&gate.get("/").key("any")), 9);
    assert_eq!(ends_on(&gate.get("/").header("x-tenant", "hooli").header("x-day", "23")), 23);
    assert_eq!(ends_on(&gate.get("/").header("x-tenant", "umbrella").header("x-day", "32")), 1);
    assert!(gate.process.line_with("a billing day is not from 1 to 31").contains("umbrella"));
}
