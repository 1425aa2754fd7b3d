//! An answer comes within the asker's deadline, and without Redis.

use std::time::Duration;

use serde_json::json;

use super::TWO;
use crate::support::{EnvoyClient, Redis, Service, Upstream, eventually};

/// The client fails the test if the answer takes longer than the two seconds that it allows.
fn status_in_time(envoy: &EnvoyClient, headers: &[(&str, &str)]) -> u16 {
    let mut request = tonic::Request::new(EnvoyClient::get("192.0.2.1", "/", headers));
    request.set_timeout(Duration::from_secs(2));
    EnvoyClient::status_of(&envoy.check(request))
}

#[test]
fn the_fallback_decides_when_redis_is_slower_than_the_deadline() {
    let redis = Redis::start();
    let config = format!("{}{}", TWO.replace("2/", "10/"), redis.section());
    let service = Service::start(&config);
    let envoy = EnvoyClient::connect(service.envoy);
    redis.freeze();
    assert_eq!(status_in_time(&envoy, &[]), 200);
    assert_eq!(service.gate.metric("fallback_decisions_total"), 1.0);

    // The late call and the report must not both count.
    redis.thaw();
    let other = Service::start(&config);
    let peek = || other.ask(json!({ "ip": "192.0.2.1", "mode": "peek" }))["remaining"].clone();
    let seen = redis.calls("zadd");
    eventually("several heartbeats pass", || redis.calls("zadd") >= seen + 4);
    eventually("it has counted once", || peek() == 9);
}

#[test]
fn a_queue_holds_the_answer_unless_its_turn_is_after_the_deadline() {
    let queue =
        |rate| format!("limits.a = {{ rate = '{rate}', algorithm = 'leaky-bucket', queue = 1 }}");
    let service = Service::start(&queue("1/h"));
    let envoy = EnvoyClient::connect(service.envoy);
    assert_eq!([(); 2].map(|()| status_in_time(&envoy, &[])), [200, 429]);
    assert_eq!(service.gate.metric("decisions_total{limit=\"a\",result=\"refused\""), 1.0);

    // The refused request has given its place back.
    let _waiting = super::question(service.nginx, "192.0.2.1", "GET", "/").begin();
    service.gate.wait_for_metric("queued_requests", 1.0);
}

#[test]
fn a_lookup_that_is_slower_than_the_deadline_is_a_refusal() {
    let silent = Upstream::scripted(|mut wire, _| drop(wire.until_closed()));
    let service = Service::start(&format!("{TWO}identity.lookup.url = '{}'", silent.url()));
    let envoy = EnvoyClient::connect(service.envoy);
    assert_eq!(status_in_time(&envoy, &[("x-api-key", "some-key")]), 503);
}

#[test]
fn every_mode_works_in_an_outage_and_redis_hears_of_it() {
    let mut redis = Redis::start();
    let limits = "limits.a = { rate = '10/300days', key = 'tenant' }
                  limits.b = { rate = '10/300days', match.path = '/closed', on_failure = 'closed' }";
    let config = format!("{limits}\n{}", redis.section());
    let service = Service::start(&config);
    let left = |service: &Service, mode, cost: u64| {
        service.ask(json!({ "tenant": "a", "mode": mode, "cost": cost }))["remaining"].clone()
    };
    assert_eq!(left(&service, "charge", 2), 8);
    redis.kill();
    service.gate.wait_for_metric("store_up", 0.0);
    assert_eq!(["peek", "record", "charge"].map(|mode| left(&service, mode, 2)), [8, 6, 4]);
    assert_eq!(service.ask(json!({ "path": "/closed", "mode": "peek" }))["status"], 503);

    redis.restart();
    service.gate.wait_for_metric("store_up", 1.0);
    let other = Service::start(&config);
    eventually("Redis has been told", || left(&other, "peek", 1) == 4);
}
