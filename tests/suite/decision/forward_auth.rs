//! The `nginx` and `forward-auth` protocols.

use super::{ACME, TWO, question};
use crate::support::{ADMIN, Call, Gate, Redis, Service, TRUSTING, Upstream};

const IP: &str = "192.0.2.1";

#[test]
fn a_pass_is_empty_and_a_refusal_has_each_protocols_form() {
    let service = Service::start(&format!("{TWO}{ACME}"));
    let pass = question(service.nginx, IP, "GET", "/").key("key-of-acme").send();
    assert_eq!((pass.status(), pass.body.len(), pass.number("x-ratelimit-remaining")), (200, 0, 1));
    let names = ["tenant", "user", "plan"].map(|name| pass.header(&format!("x-tidegate-{name}")));
    assert_eq!(names, [Some("acme"), Some(""), Some("pro")]);
    assert_eq!(question(service.forward_auth, IP, "GET", "/").remaining(), 0);

    let refusal = question(service.nginx, IP, "GET", "/").send();
    assert_eq!((refusal.status(), refusal.number("x-tidegate-status")), (403, 429));
    assert!(refusal.body.is_empty() && refusal.number("retry-after") > 0);
    let grpc =
        question(service.forward_auth, IP, "POST", "/").header("Content-Type", "application/grpc");
    let refusal = grpc.send();
    assert_eq!((refusal.status(), &refusal.json()["error"]), (429, &"rate_limit_exceeded".into()));
    assert_eq!(service.gate.metric("requests_total{code=\"429\",route=\"decision-service\""), 2.0);
}

#[test]
fn limits_match_the_request_that_is_described() {
    let service = Service::start(
        "log.access = 'stdout'
         limits.login = { rate = '1/300days', match = { method = 'POST', path = '/login' } }",
    );
    let status = |method, target| question(service.forward_auth, IP, method, target).status();
    assert_eq!(
        [status("POST", "/login?a=1"), status("GET", "/login"), status("POST", "/")],
        [200; 3]
    );
    for target in ["/login", "/login#a", "/a/../%6cogin", "//login/"] {
        assert_eq!(status("POST", target), 429, "{target}");
    }
    assert_eq!(service.gate.metric("unmatched_questions_total"), 2.0);
    let line = service.gate.process.line_with("\"refused\"");
    assert!(line.contains("\"POST\"") && line.contains("\"/login\""), "{line}");
}

#[test]
fn the_address_is_read_from_the_right_past_trusted_proxies() {
    let service = Service::start(&format!("{TWO}client.trusted_proxies = '10.0.0.0/8'"));
    let ask = |hops| question(service.forward_auth, hops, "GET", "/");
    assert_eq!(ask("198.51.100.1, 192.0.2.1").remaining(), 1);
    assert_eq!(ask("198.51.100.2, 192.0.2.1, 10.0.0.1").remaining(), 0);
    assert_eq!(ask("192.0.2.1, 192.0.2.2").remaining(), 1);
}

#[test]
fn identity_headers_are_believed_only_from_an_asker_that_is_a_trusted_proxy() {
    for (trusted, expected) in [("127.0.0.1", "caf%C3%A9%2Cb"), (IP, "")] {
        let service = Service::start(&format!(
            "{TWO}identity.headers.tenant = 'x-tenant'\nclient.trusted_proxies = '{trusted}'"
        ));
        let pass = question(service.nginx, IP, "GET", "/").header("X-Tenant", "café,b").send();
        assert_eq!(pass.header("x-tidegate-tenant"), Some(expected));
    }
}

#[test]
fn wrong_wiring_is_an_error_and_what_a_client_can_cause_is_a_refusal() {
    let service = Service::start(TWO);
    let ask = |target: &str| question(service.nginx, IP, "GET", target);
    for missing in ["Method", "Host", "Uri", "For"] {
        let head = ask("/").bytes().replace(&format!("X-Forwarded-{missing}"), "X-Other");
        assert_eq!(service.gate.connect().send(head).receive().status(), 400, "{missing}");
    }
    service.gate.process.line_with("must set X-Forwarded-Method");

    for (call, status) in [
        (ask(&format!("/{}", "a".repeat(9000))), 414),
        (ask("login"), 400),
        (ask("/").header("X-Forwarded-Uri", "/other"), 400),
        (ask("/").header("X-Odd", "\u{1}"), 400),
        ((0..120).fold(ask("/"), |call, n| call.header(&format!("X-{n}"), "a")), 431),
    ] {
        let refusal = call.send();
        assert_eq!((refusal.status(), refusal.number("x-tidegate-status")), (403, status));
    }
    assert_eq!(ask("/").remaining(), 1);
}

#[test]
fn an_address_that_may_not_ask_spends_nothing() {
    let redis = Redis::start();
    let config = format!("{TWO}{}", redis.section());
    let closed = Service::start_with(", allow = '10.0.0.0/8'", &config);
    for address in [closed.nginx, closed.forward_auth, closed.envoy] {
        assert_eq!(question(address, IP, "GET", "/").status(), 403);
    }
    assert_eq!(Call::new(closed.json, "POST", "/v1/check").body("{}").status(), 403);
    closed.gate.process.line_with("decision_service.allow");
    assert_eq!(question(Service::start(&config).nginx, IP, "GET", "/").remaining(), 1);
}

#[test]
fn a_proxy_and_a_decision_service_on_one_redis_share_their_counts() {
    let (redis, upstream) = (Redis::start(), Upstream::echo());
    let config = format!("{TWO}{}", redis.section());
    let (service, proxy) =
        (Service::start(&config), Gate::start(&upstream.url(), &format!("{config}\n{TRUSTING}")));
    assert_eq!(proxy.get("/").from(IP).remaining(), 1);
    assert_eq!(question(service.forward_auth, IP, "GET", "/").remaining(), 0);
    assert_eq!(proxy.get("/").from(IP).status(), 429);
}

#[test]
fn reloads_shadow_mode_and_blocks_apply() {
    let service = Service::start(TWO);
    let ask = || question(service.forward_auth, IP, "GET", "/");
    assert_eq!(ask().admitted(3), 2);
    service.gate.reload(&format!("{}{}", TWO.replace(" }", ", mode = 'shadow' }"), ADMIN));
    assert_eq!(ask().admitted(3), 3);
    service.gate.operate(&format!("block --ip {IP} --for 1h --reason test"));
    assert_eq!(ask().status(), 403);
}

#[test]
fn a_gateway_that_asks_the_wrong_port_gets_an_error() {
    let service = Service::start(&format!("{TWO}{ADMIN}"));
    for (port, words) in
        [(service.gate.admin, "asking the admin port"), (service.json, "protocol is json")]
    {
        assert_eq!(question(port, IP, "GET", "/").status(), 400);
        service.gate.process.line_with(words);
    }
}
