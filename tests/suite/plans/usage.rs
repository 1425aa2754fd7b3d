//! Recorded usage is what was finally charged, whatever happens on the way.

use serde_json::{Value, json};

use super::{monthly, obliging};
use crate::support::{
    ADMIN, Fault, Gate, Redis, Relay, Stack, Upstream, clear_of_midnight, eventually,
    on_both_stores, on_both_stores_before,
};

/// The requests, refusals and units.
fn totals(gate: &Gate, tenant: &str) -> Value {
    let row = &gate.operate(&format!("usage --tenant {tenant}"))["rows"][0];
    json!([row["requests"], row["refused"], row["units"]])
}

#[test]
fn it_is_what_was_finally_charged_and_covers_the_unlimited_and_not_the_anonymous() {
    clear_of_midnight();
    let config = monthly("record = true\ncost_header = 'x-cost'\nrefund_status = '5xx'");
    on_both_stores_before(obliging, &config, |Stack { gate, .. }| {
        for key in ["acme", "globex", "nobody's"] {
            let call = || gate.get("/").key(key);
            call().send();
            call().header("x-status", "500").send();
            call().header("x-cost", "9").send();
        }
        eventually("the costs are settled", || totals(gate, "acme") == json!([3, 0, 10]));
        eventually("the month is spent", || {
            gate.operate("inspect --tenant acme")["limits"][0]["usage"]["remaining"] == 0
        });
        assert_eq!(gate.get("/").key("acme").admitted(2), 0);

        let today = jiff::Timestamp::now().to_string()[..10].to_owned();
        let mut rows = gate.operate("usage --by day")["rows"].as_array().unwrap().clone();
        rows.sort_by_key(|row| row["tenant"].to_string());
        let row = |tenant: &str, refused: u64| json!({ "limit": "monthly", "tenant": tenant, "user": null, "day": today, "requests": 3, "refused": refused, "units": 10 });
        assert_eq!(rows, [row("acme", 2), row("globex", 0)]);
        assert_eq!(gate.operate("usage --to 2020-01-31"), json!({ "rows": [] }));
    });
}

#[test]
fn a_day_is_that_of_the_limits_zone() {
    let limit = |zone: &str| {
        format!("{{ key = 'tenant', rate = '9/s', record = true, timezone = '{zone}' }}")
    };
    let (east, west) = (limit("Etc/GMT-12"), limit("Etc/GMT+12"));
    let config = format!(
        "{ADMIN}tenants.acme.api_keys = 'acme'\nlimits = {{ east = {east}, west = {west} }}"
    );
    let Stack { gate, .. } = &Stack::in_memory(&config);
    gate.get("/").key("acme").send();
    let rows = &gate.operate("usage --from 2020-01-01 --by day")["rows"];
    let day = |nth: usize| rows[nth]["day"].as_str().unwrap().parse::<jiff::civil::Date>().unwrap();
    assert_eq!(day(0), day(1).tomorrow().unwrap());
}

#[test]
fn users_have_rows_of_their_own_and_names_stay_text_in_a_spreadsheet() {
    let config = format!(
        "{ADMIN}identity.headers = {{ tenant = 'x-tenant', user = 'x-user' }}
         limits.each = {{ key = ['tenant', 'user'], rate = '9/s', record = true }}"
    );
    on_both_stores(&config, |Stack { gate, .. }| {
        gate.get("/").header("x-tenant", "=1+1").header("x-user", "a,\"b").send();
        gate.get("/").header("x-tenant", "acme").header("x-user", "kim").admitted(2);
        let header = "limit,tenant,user,day,requests,refused,units";
        assert_eq!(
            gate.command("usage --tenant =1+1 --csv"),
            (0, format!("{header}\neach,'=1+1,\"a,\"\"b\",,1,0,1\n"))
        );
        assert_eq!(
            gate.command("usage --user kim --csv"),
            (0, format!("{header}\neach,acme,kim,,2,0,2\n"))
        );
    });
}

#[test]
fn a_wrong_question_gets_an_error_and_no_rows() {
    let Stack { gate, .. } = &Stack::in_memory(&monthly("record = true"));
    for (words, advice) in [
        ("--from 1/2/2027", "is not a date"),
        ("--from 2027-02-02 --to 2027-02-01", "is after"),
        ("--limit montly", "did you mean"),
        ("--tenant acne", "did you mean"),
        ("--ip 192.0.2.1", "tenants and users"),
    ] {
        let (status, said) = gate.command(&format!("usage {words} --csv"));
        assert!(status != 0 && said.contains(advice) && !said.contains("requests"), "{said}");
    }
}

#[test]
fn without_redis_it_outlasts_reloads_and_restarts() {
    clear_of_midnight();
    let Stack { gate, .. } = &mut Stack::in_memory(&monthly("record = true"));
    gate.get("/").key("globex").admitted(3);
    gate.reload(&monthly("record = true\nstatus = 503"));
    gate.get("/").key("globex").admitted(2);
    gate.stop();
    gate.restart();
    gate.get("/").key("globex").send();
    assert_eq!(totals(gate, "globex"), json!([6, 0, 6]));
}

#[test]
fn a_batch_whose_answer_is_lost_counts_once_even_from_the_next_process() {
    clear_of_midnight();
    let (upstream, redis) = (Upstream::echo(), Redis::start());
    let relay = Relay::to(redis.port.address);
    let section = redis.section().replace(&redis.url(), &relay.url());
    let mut cut_off = Gate::start(&upstream.url(), &(monthly("record = true") + &section));
    let other = Gate::start(&upstream.url(), &(monthly("record = true") + &redis.section()));

    relay.set(Some(Fault::Cut("usage-sender")));
    cut_off.get("/").key("globex").send();
    eventually("Redis has the batch", || totals(&other, "globex") == json!([1, 0, 1]));
    cut_off.get("/").key("globex").admitted(4);
    other.get("/").key("globex").admitted(2);
    cut_off.stop();
    assert_eq!(totals(&other, "globex"), json!([3, 0, 3]));

    relay.set(None);
    cut_off.restart();
    eventually("the rest has come", || totals(&other, "globex")[0].as_u64() > Some(3));
    assert_eq!(totals(&cut_off, "globex"), json!([7, 0, 7]));
}
