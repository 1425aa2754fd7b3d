//! Threshold events.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;

use super::{monthly, obliging};
use crate::support::{Fleet, Gate, Message, Redis, Stack, Upstream, clear_of_midnight, eventually};

const KEY: &[u8] = b"the key of twenty-four b";

fn config(webhook: &Upstream, fields: &str) -> String {
    let (url, key) = (webhook.url(), BASE64_STANDARD.encode(KEY));
    format!("events = {{ webhook = '{url}/hook', secret = 'whsec_{key}' }}\n{}", monthly(fields))
}

fn received(webhook: &Upstream, count: usize) -> Vec<Message> {
    eventually("the events have come", || webhook.requests().len() >= count);
    webhook.requests()
}

#[test]
fn a_fleet_sends_each_event_once_and_signs_it() {
    clear_of_midnight();
    let (webhook, redis) = (Upstream::echo(), Redis::start());
    let mut fleet = Fleet::start(2, &(config(&webhook, "notify_at = [0.5, 1]") + &redis.section()));
    let admitted = |fleet: &Fleet, count| -> usize {
        fleet.gates.iter().map(|gate| gate.get("/").key("acme").admitted(count)).sum()
    };
    assert_eq!(fleet.gates[0].get("/").admitted(10), 10);
    assert_eq!(admitted(&fleet, 4), 8);
    let first = &received(&webhook, 1)[0];
    let header = |name| first.header(name).unwrap();
    let signed =
        format!("{}.{}.{}", header("webhook-id"), header("webhook-timestamp"), first.text());
    let mac = Hmac::<sha2::Sha256>::new_from_slice(KEY).unwrap().chain_update(signed).finalize();
    assert_eq!(
        header("webhook-signature"),
        format!("v1,{}", BASE64_STANDARD.encode(mac.into_bytes()))
    );
    let reset = fleet.gates[0].get("/").key("acme").send().number("x-ratelimit-reset");
    let expected = json!({
        "id": header("webhook-id"), "type": "quota.threshold", "limit": "monthly", "tenant": "acme",
        "user": null, "threshold": 0.5, "used": 5, "capacity": 10, "reset": reset,
    });
    assert_eq!(first.json(), expected);

    assert_eq!(admitted(&fleet, 3), 1);
    assert_eq!(received(&webhook, 2)[1].json()["threshold"], 1.0);
    fleet.gates.iter_mut().for_each(Gate::stop);
    fleet.gates.iter().for_each(|gate| _ = gate.process.line_with("stopped"));
    let logged =
        fleet.gates.iter().map(|gate| gate.process.output().matches("quota.threshold").count());
    assert_eq!((logged.sum::<usize>(), webhook.requests().len()), (2, 2));
}

#[test]
fn a_charge_that_is_given_back_raises_none() {
    let webhook = Upstream::echo();
    let config = config(
        &webhook,
        "notify_at = 0.5\ncost = 5\nrefund_status = '5xx'\ncost_header = 'x-cost'",
    );
    let Stack { gate, .. } = &Stack::before(obliging(), &config);
    gate.get("/").key("acme").header("x-status", "500").send();
    gate.get("/").key("acme").header("x-cost", "1").send();
    gate.get("/").key("acme").header("x-cost", "7").send();
    assert_eq!(received(&webhook, 1)[0].json()["used"], 8);
}

#[test]
fn a_failed_event_is_sent_again_with_its_id_even_after_a_restart() {
    let has_failed = AtomicBool::new(false);
    let webhook = Upstream::answering(move |_| {
        let status = if has_failed.swap(true, SeqCst) { 204 } else { 503 };
        format!("HTTP/1.1 {status} So\r\nContent-Length: 0\r\n\r\n")
    });
    let Stack { gate, .. } = &mut Stack::in_memory(&config(&webhook, "notify_at = 0.1"));
    gate.get("/").key("acme").send();
    gate.wait_for_metric("webhook_deliveries_total{result=\"failed\"", 1.0);
    gate.stop();
    gate.restart();
    gate.get("/").key("acme").send();
    gate.wait_for_metric("webhook_deliveries_total{result=\"delivered\"", 1.0);
    let [first, second] = &webhook.requests()[..] else { panic!("it was not sent just twice") };
    assert_eq!(first.text(), second.text());
}

#[test]
fn a_webhook_that_never_answers_holds_up_neither_requests_nor_usage() {
    let webhook = Upstream::scripted(|mut wire, _| _ = wire.until_closed());
    let Stack { gate, .. } =
        &Stack::in_memory(&config(&webhook, "notify_at = [0.1, 1]\nrecord = true"));
    gate.get("/").key("acme").send();
    eventually("it is being sent", || webhook.connections() == 1);
    assert_eq!(gate.get("/").key("acme").admitted(9), 9);
    gate.process.line_with("used=10");
    assert_eq!(gate.operate("usage")["rows"][0]["units"], 10);
}
